import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { quickAudit } from "../../../testing/audit.ts";
import { delta, sse } from "../../../testing/engines/fake-engine.ts";
import { serveHttp } from "../../../testing/http-server.ts";

const usage = { prompt_tokens: 1 };
const SHAPES = {
  "/v1/chat/completions": (text, logprob) => ({
    choices: [
      {
        ...delta({ content: text }, "stop").choices[0],
        logprobs: logprob && { content: [{ logprob: 0, top_logprobs: [{ logprob }] }] },
      },
    ],
  }),
  "/v1/completions": (text, logprob) => ({
    choices: [{ text, finish_reason: "stop", logprobs: logprob && { token_logprobs: [logprob] } }],
  }),
  "/v1/responses": (text) => ({ status: "completed", output: [{ content: [{ text }] }] }),
  "/v1/messages": (text) => ({ type: "message", stop_reason: "end_turn", content: [{ text }] }),
  "/v1/embeddings": (_text, _logprob, drift) => ({ data: [{ embedding: [1, drift] }], usage }),
};

/** A double for llama.cpp, whose numbers differ a little when the whole prompt is cached. */
function roundingServer({ isShared = true, refuses = [], ignoresSeed, isMute }) {
  const seen = new Set();
  return serveHttp(async (request, response) => {
    const body = await json(request);
    if (refuses.some((field) => field in body)) return response.writeHead(400).end();
    const prompt = JSON.stringify(body.messages ?? body.input ?? body.prompt);
    const entry = prompt + (isShared ? "" : request.headers.authorization);
    const drift = seen.has(entry) ? 1e-6 : 0;
    seen.add(entry);
    const sampled = `word ${ignoresSeed ? Math.random() : body.seed + drift}`;
    const text = body.temperature > 0 ? sampled : "word";
    const logprob = body.logprobs && !isMute ? drift - 1 : undefined;
    const reply = SHAPES[request.url](isMute ? "" : text, logprob, drift);
    response.end(body.stream ? sse(reply) : JSON.stringify(reply));
  });
}

async function contentOf(server, flags) {
  const only = { expectPadded: true, onlyExperiments: true, experiment: ["content"] };
  const { url } = await roundingServer(server);
  const { experiments } = await quickAudit(url, { ...only, promptTokens: 20, ...flags });
  return experiments[0];
}

test.each([
  ["leak", "logprobs", {}, {}],
  ["leak", "logprobs", {}, { secretIn: "completion" }],
  ["leak", "seeded text", { refuses: ["logprobs"] }, { extraBody: '{"temperature":0}' }],
  ["leak", "seeded text", {}, { api: "responses", stream: false }],
  ["leak", "seeded text", {}, { api: "messages", stream: false }],
  ["leak", "vectors", {}, { secretIn: "embedding" }],
  ["bounded", "logprobs", { isShared: false }, {}],
  ["bounded", "greedy text", { refuses: ["logprobs"], ignoresSeed: true }, {}],
  ["inconclusive", "seeded text", { isMute: true }, {}],
])("it is %s by %s on a server with %j, given %j", async (verdict, signal, server, flags) => {
  expect(await contentOf(server, flags)).toMatchObject({ verdict, signal });
});
