// A double for an OpenAI-style engine, for faults and fleets that real ones cannot give us here.
// It renders real Jinja, and keeps a real prefix cache over characters.
import { randomUUID } from "node:crypto";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { Template } from "@huggingface/jinja";
import { commonLength } from "../../kvcache/prefix-cache.ts";
import { serveHttp } from "../http-server.ts";
import { logprobsAfter } from "./fake-logprobs.ts";
import { TEMPLATES } from "./templates.ts";

const MAX_CACHED_PROMPTS = 256;
const compiled = new Map();

export const sse = (data) => `data: ${JSON.stringify(data)}\n\n`;
export const delta = (fields, finish_reason = null) => ({
  choices: [{ index: 0, delta: fields, finish_reason }],
});

/** Throws where the template does. */
export function renderBody(template, body) {
  if (!compiled.has(template)) compiled.set(template, new Template(template));
  const { chat_template_kwargs: extra, ...fields } = JSON.parse(JSON.stringify(body));
  return body.prompt ?? compiled.get(template).render({ ...fields, ...extra });
}

/** Its settings can be changed while it runs. */
export async function startFakeEngine(settings = {}, port = 0, host = undefined) {
  const engine = {
    template: TEMPLATES.plain,
    /** For generation alone, where that differs from what the render routes show. */
    generationTemplate: undefined,
    honoursSalt: true,
    /** The salt that a request is cached under. */
    saltOf: (body) => body.cache_salt,
    /** Called before each generation, as an engine would compile its grammar. */
    compile: () => {},
    honoursCachePrompt: true,
    /** `always`, `nonZero` as SGLang has it, or `never`. */
    counters: "always",
    hasCache: true,
    /** It caches whole blocks of this many characters. */
    blockLength: 1,
    hasLogprobs: true,
    /** How far a hit on `cached` characters of `length` moves the log probabilities. */
    driftOf: (_cached, _length) => 0,
    canRender: true,
    /** It has vLLM's route that renders a whole request, beside the one that drops some fields. */
    rendersWhole: true,
    /** Each has its own cache, and they take turns at requests that name none. */
    rankCount: 1,
    startedAt: randomUUID(),
    version: "0.35.0",
    msPerUncachedCharacter: 0,
    /** A reply has one token, unless `ignore_eos` keeps it going to its limit. */
    msPerToken: 0,
    /** Takes over a request by returning true. */
    intercept: () => false,
    /** Every generation request, probes and warm-ups too. `requestsWith` finds a caller's. */
    requests: [],
    ...settings,
  };
  const cache = [];

  let unrankedCount = 0;

  function cachedLength(salt, prompt, rank) {
    const own = cache.filter(
      (entry) => entry.rank === rank && (!engine.honoursSalt || entry.salt === salt),
    );
    const length = Math.max(0, ...own.map((entry) => commonLength(entry.prompt, prompt)));
    cache.push({ salt, prompt, rank });
    if (cache.length > MAX_CACHED_PROMPTS) cache.shift();
    return engine.hasCache ? length - (length % engine.blockLength) : 0;
  }

  async function generate({ body, headers }, response) {
    const rank = Number(headers["x-data-parallel-rank"] ?? unrankedCount++ % engine.rankCount);
    if (rank >= engine.rankCount) {
      throw new Error(`data_parallel_rank ${rank} is out of range [0, ${engine.rankCount}).`);
    }
    await engine.compile(body);
    const prompt = renderBody(engine.generationTemplate ?? engine.template, body);
    const held = cachedLength(engine.saltOf(body), prompt, rank);
    const cached = body.cache_prompt === false && engine.honoursCachePrompt ? 0 : held;
    if (engine.msPerUncachedCharacter)
      await sleep((prompt.length - cached) * engine.msPerUncachedCharacter);
    const tokenCount = body.ignore_eos ? (body.max_tokens ?? 1) : 1;
    for (let made = 1; made < tokenCount; made++) {
      response.write(sse(delta({ content: "ok" })));
      if (engine.msPerToken) await sleep(engine.msPerToken);
    }
    const showsCount =
      engine.counters === "always" || (engine.counters === "nonZero" && cached > 0);
    const details = showsCount ? { cached_tokens: cached } : null;
    const usage = {
      prompt_tokens: prompt.length,
      completion_tokens: tokenCount,
      prompt_tokens_details: details,
    };
    const reply = delta({ content: "ok" }, "stop");
    if (engine.hasLogprobs && body.logprobs !== undefined) {
      const drift = engine.driftOf(cached, prompt.length);
      const count = body.top_logprobs ?? Number(body.logprobs);
      const { top, ...chosen } = logprobsAfter(prompt, "ok", count, drift);
      reply.choices[0].logprobs = { content: [{ ...chosen, top_logprobs: top }] };
    }
    response.end(`${sse(reply)}${sse({ choices: [], usage })}data: [DONE]\n\n`);
  }

  const render = (body) => engine.canRender && (body.content ?? renderBody(engine.template, body));
  // One token for each character, as generation counts them.
  const tokensOf = (body) => [
    ...new Uint16Array(Uint8Array.from(Buffer.from(render(body), "utf16le")).buffer),
  ];
  const ROUTES = {
    "/health": () => ({}),
    "/models": () => ({ data: [{ id: "m", max_model_len: engine.contextTokens }] }),
    "/version": () => ({ version: engine.version }),
    "/apply-template": (body) => engine.canRender && { prompt: render(body) },
    "/props": () => ({ media_marker: engine.startedAt }),
    "/tokenize": (body) => engine.canRender && { tokens: tokensOf(body) },
    "/detokenize": ({ tokens }) => ({
      prompt: Buffer.from(Uint16Array.from(tokens).buffer).toString("utf16le"),
    }),
    "/render": (body) => engine.canRender && engine.rendersWhole && { token_ids: tokensOf(body) },
  };

  const server = await serveHttp(
    async (request, response) => {
      try {
        const body = request.method === "POST" ? await json(request) : undefined;
        const [path] = request.url.split("?");
        const route = path.slice(path.lastIndexOf("/"));
        const call = { route, url: request.url, headers: request.headers, body };
        if (route === "/completions") engine.requests.push(call);
        if (await engine.intercept(call, response)) return;
        if (route === "/completions") return await generate(call, response);
        if (route === "/metrics") {
          return response.end(`process_start_time_seconds ${engine.startedAt}\n`);
        }
        const reply = ROUTES[route]?.(body);
        response.writeHead(reply ? 200 : 404).end(JSON.stringify(reply));
      } catch (error) {
        if (!response.headersSent) response.writeHead(400);
        response.end(JSON.stringify({ error: { message: error.message } }));
      }
    },
    port,
    host,
  );

  const requestsWith = (text) =>
    engine.requests.filter(({ body }) => JSON.stringify(body).includes(text));
  /** Answers the requests that contain `text` with `answer`, and leaves probes alone. */
  function script(text, answer) {
    engine.intercept = async (call, response) => {
      if (call.route !== "/completions" || !JSON.stringify(call.body).includes(text)) return false;
      await answer(response, call);
      return true;
    };
  }
  return Object.assign(engine, server, { requestsWith, script, flush: () => cache.splice(0) });
}

/** A config's `models`, for engines at these URLs. */
export function modelsAt(engine, urls, settings = {}) {
  return { m: { engine, urls, healthIntervalMs: 50, ...settings } };
}
