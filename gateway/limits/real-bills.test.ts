// @module-tag heavy
// Bills against vLLM's own counter. A proxy before it makes the faults, and counts the gateway's probes.
import { buffer } from "node:stream/consumers";
import { afterAll, expect, test } from "vitest";
import { freshText } from "../../proto/support/filler-text.ts";
import { hangUpAt } from "../../testing/bills.ts";
import { sharedEngine } from "../../testing/engines/python-engine.ts";
import { gatewayForTest, say } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";

const vllm = sharedEngine("vllm", ["--max-model-len=2048"]);
afterAll(() => vllm.stop());

const ROUNDS = 4;
const ENDLESS = { max_tokens: 1500, ignore_eos: true, temperature: 0, stream: true };
const promptTokensIn = (reply) => Number(/"prompt_tokens":(\d+)/.exec(reply)?.[1] ?? 0);

/** A caller's prompt names its fault. Those that end in `First` spare the fallback, under `/spare`. */
async function startProxy(engineUrl) {
  const seen = { ownTokens: 0, lostTokens: 0, heldCount: 0 };
  const { url } = await serveHttp(async (request, response) => {
    const body = request.method === "POST" ? await buffer(request) : undefined;
    const path = request.url.replace("/spare", "");
    const isGeneration = path.endsWith("/completions");
    const [, named, onlyFirst] = (isGeneration && /fault=([a-z]+)(First)?/.exec(body)) || [];
    const fault = onlyFirst && path !== request.url ? "none" : named;
    if (fault === "stuck") return void seen.heldCount++;
    if (fault === "down") return void response.writeHead(500).end();

    const closing = new AbortController();
    response.on("close", () => closing.abort());
    const headers = {
      authorization: request.headers.authorization,
      "content-type": "application/json",
    };
    try {
      const options = { method: request.method, headers, body, signal: closing.signal };
      const reply = await fetch(engineUrl + path, options);
      if (fault === "lost") {
        const tokens = promptTokensIn(await reply.text());
        seen.lostTokens += tokens;
        return void response.writeHead(502).end();
      }
      response.writeHead(reply.status);
      let text = "";
      for await (const chunk of reply.body ?? []) {
        response.write(chunk);
        text += Buffer.from(chunk);
        if (fault === "cut" && /"completion_tokens":[2-9]/.test(text)) break;
      }
      if (isGeneration && fault === undefined) seen.ownTokens += promptTokensIn(text);
      response.end();
    } catch {
      response.destroy();
    }
  });
  return { url, seen };
}

test("billed prompt tokens equal vLLM's own count, whatever becomes of the requests", async (context) => {
  const entry = { ...(await vllm.entry(context)), upstreamModel: "m", allowFields: ["ignore_eos"] };
  async function counter() {
    const metrics = await (await fetch(`${entry.urls[0]}/metrics`)).text();
    return Number(/^vllm:prompt_tokens_total\S* (\S+)/m.exec(metrics)[1]);
  }
  const atStart = await counter();
  const { url, seen } = await startProxy(entry.urls[0]);
  const gateway = await gatewayForTest({
    models: {
      m: { ...entry, urls: [url], fallback: ["spare"] },
      spare: { ...entry, urls: [`${url}/spare`] },
    },
    limits: { firstTokenTimeoutMs: 20_000 },
  });

  const opening = freshText(300);
  const promptWith = (fault) => `${opening} fault=${fault} ${freshText(40)}`;
  const chat = (fault, fields, options) =>
    gateway.post("alice", { messages: say(promptWith(fault)), max_tokens: 3, ...fields }, options);
  const complete = (fields) =>
    gateway.post("alice", { prompt: promptWith("none"), ...fields }, { path: "/v1/completions" });
  async function endingOf(sent) {
    const reply = await sent;
    const code = /"code":"(\w+)"/.exec(await reply.text())?.[1];
    return code ?? reply.headers.get("kvfence-fallback") ?? "answered";
  }
  const endings = [
    ["answered", () => chat("none")],
    ["answered", () => complete({ max_tokens: 3, stream: true })],
    ["context_length_exceeded", () => chat("none", { messages: say("7".repeat(50_000)) })],
    ["engine_timeout", () => chat("stuck", { model: "spare" })],
    ["engine_failed", () => chat("down")],
    ["engine_failed", () => chat("cut", ENDLESS)],
    ["spare", () => chat("stuckFirst")],
    ["spare", () => chat("downFirst")],
  ];
  const round = () => [
    ...endings.map(async ([ending, send]) => expect(await endingOf(send())).toBe(ending)),
    chat("none", ENDLESS).then(hangUpAt),
    complete(ENDLESS).then(hangUpAt),
  ];

  expect(await endingOf(chat("none"))).toBe("answered");
  const caller = new AbortController();
  const abandoned = chat("stuck", {}, { signal: caller.signal });
  await expect.poll(() => seen.heldCount).toBe(1);
  caller.abort();
  await expect(abandoned).rejects.toThrow();
  const sent = Array.from({ length: ROUNDS }, round).flat();
  await Promise.all(sent);

  const bill = async () => (await gateway.usage())[0];
  const unbilled = async () =>
    (await counter()) - atStart - seen.ownTokens - (await bill()).promptTokens;
  await expect.poll(async () => (await bill()).requests).toBe(sent.length + 2);
  await expect.poll(unbilled).toBe(0);

  // The engine computes this prompt twice, but the first reply never reaches the gateway.
  expect(await endingOf(chat("lostFirst"))).toBe("spare");
  expect(seen.lostTokens).toBeGreaterThan(300);
  await expect.poll(unbilled).toBe(seen.lostTokens);
});
