// What a double for an OpenAI-style engine does, apart from how it is reached. It renders real Jinja,
// and keeps a real prefix cache over characters.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Template } from "@huggingface/jinja";
import { logprobsAfter } from "./fake-logprobs.ts";
import { PromptCache } from "./prompt-cache.ts";
import { TEMPLATES } from "./templates.ts";

const compiled = new Map();

export const sse = (data) => `data: ${JSON.stringify(data)}\n\n`;
export const delta = (fields, finish_reason = null) => ({
  choices: [{ index: 0, delta: fields, finish_reason }],
});

/** Throws where the template does. A template may also be a function of the body, which is quicker. */
export function renderBody(template, body) {
  if (Array.isArray(body.prompt)) return textOf(body.prompt);
  if (typeof template === "function") return body.prompt ?? template(body);
  if (!compiled.has(template)) compiled.set(template, new Template(template));
  const { chat_template_kwargs: extra, ...fields } = JSON.parse(JSON.stringify(body));
  return body.prompt ?? compiled.get(template).render({ ...fields, ...extra });
}

/** One token for each character, as generation counts them. */
function tokensOf(text) {
  const tokens = [];
  for (let at = 0; at < text.length; at++) tokens.push(text.charCodeAt(at));
  return tokens;
}

const textOf = (tokens) => Buffer.from(Uint16Array.from(tokens).buffer).toString("utf16le");

/** A request as `answer` and `intercept` take it. */
export function callOf({ url, headers, body }) {
  const [path] = url.split("?");
  return { route: path.slice(path.lastIndexOf("/")), url, headers, body };
}

export function refuse(response, { message }) {
  if (!response.headersSent) response.writeHead(400);
  response.end(JSON.stringify({ error: { message } }));
}

/** Its settings can be changed while it runs. */
export function engineModel(settings = {}) {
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
    cache: new PromptCache(),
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
    /** A `FakePlugin`, if it has one. */
    plugin: undefined,
    startedAt: randomUUID(),
    version: "0.35.0",
    msPerUncachedCharacter: 0,
    /** A reply has one token, unless `ignore_eos` keeps it going to its limit. */
    msPerToken: 0,
    sleep,
    /** Takes over a request by returning true. */
    intercept: () => false,
    ...settings,
  };
  let unrankedCount = 0;

  /**
   * Caches a prompt, and says how much of it was `cached` already. `matches` are the earlier prompts in
   * its namespace, and `hits` those that it was allowed to reuse.
   */
  function prefill(prompt, body, rank = 0) {
    const { cache, plugin, honoursSalt, blockLength } = engine;
    const salt = engine.saltOf(body);
    const mayRead = (entry) => entry.rank === rank && (!honoursSalt || entry.salt === salt);
    const own = cache.matches(prompt, blockLength, mayRead);
    const matches = [...own, ...(plugin?.pinnedMatches(prompt, body, blockLength) ?? [])];
    const entry = { salt, prompt, rank };
    if (plugin) plugin.keep(entry, body, cache);
    else cache.add(entry);
    const skipsCache = body.cache_prompt === false && engine.honoursCachePrompt;
    const hits = engine.hasCache && !skipsCache ? matches : [];
    return { cached: Math.max(0, ...hits.map(({ length }) => length)), matches, hits };
  }

  function usageOf(promptTokens, cached, outputTokens) {
    const showsCount =
      engine.counters === "always" || (engine.counters === "nonZero" && cached > 0);
    return {
      prompt_tokens: promptTokens,
      completion_tokens: outputTokens,
      prompt_tokens_details: showsCount ? { cached_tokens: cached } : null,
    };
  }

  async function generate({ body, headers }, response) {
    const rank = Number(headers["x-data-parallel-rank"] ?? unrankedCount++ % engine.rankCount);
    if (rank >= engine.rankCount) {
      throw new Error(`data_parallel_rank ${rank} is out of range [0, ${engine.rankCount}).`);
    }
    await engine.compile(body);
    const prompt = renderBody(engine.generationTemplate ?? engine.template, body);
    const { cached } = prefill(prompt, body, rank);
    if (engine.msPerUncachedCharacter)
      await engine.sleep((prompt.length - cached) * engine.msPerUncachedCharacter);
    const tokenCount = body.ignore_eos ? (body.max_tokens ?? 1) : 1;
    const usage = usageOf(prompt.length, cached, tokenCount);
    if (engine.plugin && !body.stream) return response.end(JSON.stringify({ usage }));

    for (let made = 1; made < tokenCount; made++) {
      response.write(sse(delta({ content: "ok" })));
      if (engine.msPerToken) await engine.sleep(engine.msPerToken);
    }
    const reply = delta({ content: "ok" }, "stop");
    if (engine.hasLogprobs && body.logprobs !== undefined) {
      const drift = engine.driftOf(cached, prompt.length);
      const count = body.top_logprobs ?? Number(body.logprobs);
      const { top, ...chosen } = logprobsAfter(prompt, "ok", count, drift);
      reply.choices[0].logprobs = { content: [{ ...chosen, top_logprobs: top }] };
    }
    response.end(`${sse(reply)}${sse({ choices: [], usage })}data: [DONE]\n\n`);
  }

  const render = (body) => body.content ?? renderBody(engine.template, body);
  const ROUTES = {
    "/health": () => ({}),
    "/models": () => ({ data: [{ id: "m", max_model_len: engine.contextTokens }] }),
    "/version": () => ({ version: engine.version }),
    "/apply-template": (body) => engine.canRender && { prompt: render(body) },
    "/props": () => ({ media_marker: engine.startedAt }),
    "/tokenize": (body) => engine.canRender && { tokens: tokensOf(render(body)) },
    "/detokenize": ({ tokens }) => ({ prompt: textOf(tokens) }),
    "/render": (body) =>
      engine.canRender && engine.rendersWhole && { token_ids: tokensOf(render(body)) },
  };

  /** `response` needs only `writeHead`, `write`, `end` and `headersSent` of Node's. */
  async function answer(call, response) {
    const { route, body } = call;
    try {
      if (await engine.intercept(call, response)) return;
      if (route === "/completions") return await generate(call, response);
      if (route === "/metrics") {
        return response.end(`process_start_time_seconds ${engine.startedAt}\n`);
      }
      const reply = ROUTES[route]?.(body) ?? engine.plugin?.answer(call, engine);
      response.writeHead(reply ? 200 : 404).end(JSON.stringify(reply));
    } catch (error) {
      refuse(response, error);
    }
  }

  return Object.assign(engine, { prefill, usageOf, answer });
}
