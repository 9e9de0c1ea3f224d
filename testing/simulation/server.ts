import { sleep } from "../../gateway/core/clock.ts";
import { MARKER_LEAD } from "../../kvcache/marker.ts";
import { delta, engineModel, renderBody, sse } from "../engines/engine-model.ts";
import { FakePlugin } from "../engines/fake-plugin.ts";
import { PromptCache } from "../engines/prompt-cache.ts";
import { chatTemplate, OPENING, PUBLIC_TEXT, requestIdIn, tokensOf } from "./prompts.ts";

/** Room for the shortest probe. Refusing longer prompts keeps the measurement of cold times short. */
const CONTEXT_TOKENS = 1500;
const BLOCK_TOKENS = 4;
const OWN_REQUEST_MS = 2;
const OWN_TOKEN_MS = 6;
/** Longer than the gateway takes to look again at a server that has dropped its connections. */
const RESTART_MS = 60;
/** No probe that is running still needs a prompt of its own from this long ago. */
const KEPT_OWN_PROMPTS = 8;

/** A model server of one of `SERVER_KINDS`, which does with each caller's request what the schedule says. */
export class Server {
  wires = new Set();
  /** The present run of it. */
  engine;
  /** What is wrong with this run: its `name`, `sinceMs`, and whether it `isFromStart`. */
  flaw;
  #outageCount = 0;
  #runCount = 0;
  #kind;
  #surroundings;

  constructor(url, kind, surroundings) {
    this.url = url;
    this.#kind = kind;
    this.#surroundings = surroundings;
    this.#boot();
  }

  get isReachable() {
    return this.#outageCount === 0;
  }

  requestIn(text) {
    return this.#surroundings.requestsById[requestIdIn(text)];
  }

  /** It keeps its cache meanwhile. */
  cutOff(durationMs) {
    this.#outageCount++;
    this.#surroundings.after(durationMs, () => this.#outageCount--);
    for (const wire of this.wires) wire.drop();
  }

  restart(flaw, flawMs) {
    this.cutOff(RESTART_MS);
    this.#boot();
    if (flaw) this.#spoil({ name: flaw, isFromStart: true }, flawMs);
  }

  /** It goes wrong with no sign of it, as when a proxy in front of it is changed. */
  degrade(flaw, flawMs) {
    if (!this.flaw) this.#spoil({ name: flaw, isFromStart: false }, flawMs);
  }

  /** Between schedules, so that each is judged on its own requests. Warm-ups stay. */
  evict() {
    const { cache } = this.engine;
    cache.drop(({ prompt }) => prompt.includes(OPENING));
    cache.drop(({ prompt }, age) => age >= KEPT_OWN_PROMPTS && !prompt.includes(PUBLIC_TEXT));
  }

  #boot() {
    this.#runCount++;
    this.flaw = undefined;
    this.engine = engineModel({
      template: chatTemplate,
      contextTokens: CONTEXT_TOKENS,
      blockLength: this.#kind === "llamacpp" ? 1 : BLOCK_TOKENS,
      cache: new PromptCache(Number.POSITIVE_INFINITY),
      plugin: this.#kind === "plugin" ? new FakePlugin() : undefined,
      msPerToken: OWN_TOKEN_MS,
      sleep: (durationMs) => sleep(this.#surroundings.clock, durationMs),
      intercept: (call, response) => this.#intercept(call, response),
    });
  }

  /** After `durationMs`, the operator mends it and restarts it. */
  #spoil(flaw, durationMs) {
    const { engine } = this;
    this.flaw = { ...flaw, sinceMs: this.#surroundings.clock.nowMs() };
    if (flaw.name === "has no plugin") engine.plugin = undefined;
    else Object.assign(engine, { honoursSalt: false, honoursCachePrompt: false });
    this.#surroundings.after(durationMs, () => this.engine === engine && this.restart());
  }

  /** Rejects once the connection is cut, which ends the work. */
  async #intercept({ route, body, request }, response) {
    const pause = async (durationMs) => {
      if (durationMs > 0) await sleep(this.#surroundings.clock, durationMs, response.signal);
      response.signal.throwIfAborted();
    };
    if (route !== "/completions" && route !== "/embeddings") {
      if (request?.firstTokenMs >= 10) await pause(request.firstTokenMs / 10);
      return false;
    }
    const prompts = body.input ?? [renderBody(chatTemplate, body)];
    if (prompts.some(({ length }) => length > CONTEXT_TOKENS)) throw new Error("It is too long.");
    if (request) {
      await this.#serve({ request, body, prompts }, response, pause);
      return true;
    }
    await pause(OWN_REQUEST_MS);
    if (route === "/completions") return false;
    const cached = sum(prompts.map((prompt) => this.engine.prefill(prompt, body).cached));
    const usage = this.engine.usageOf(lengthOf(prompts), cached, 0);
    response.end(embeddingsOf(prompts, [lengthOf(prompts), 0], usage));
    return true;
  }

  async #serve({ request, body, prompts }, response, pause) {
    const fault = request.engineFaults[request.attemptCount++];
    if (fault === "fails at once") return response.writeHead(500).end();
    if (fault === "refuses") throw new Error("It refused.");
    const cached = sum(prompts.map((prompt) => this.#prefill(prompt, body, request)));
    const usage = this.engine.usageOf(lengthOf(prompts), cached, request.tokenCount);
    const { pieces, ending } = replyOf(request, body, usage);
    await pause(fault === "never starts" ? Number.POSITIVE_INFINITY : request.firstTokenMs);
    for (const piece of pieces) {
      response.write(piece);
      await pause(fault === "stalls midway" ? Number.POSITIVE_INFINITY : request.tokenMs);
      if (fault === "fails midway") return response.destroy();
      if (fault === "ends early") return response.end();
    }
    response.end(ending);
  }

  /** Reports what it made of a caller's private text, and returns how much of the prompt was cached. */
  #prefill(prompt, body, request) {
    const { engine, flaw } = this;
    const { cached, matches, hits } = engine.prefill(prompt, body);
    const [privateAt, publicAt] = [prompt.indexOf(OPENING), prompt.indexOf(PUBLIC_TEXT)];
    if (privateAt < 0) return cached;
    const writersOf = (some) =>
      some
        .filter(({ length }) => length > privateAt)
        .map(({ entry }) => this.requestIn(entry.prompt))
        .filter((writer) => writer !== undefined && writer !== request);
    const isWarmup = ({ entry, length }) => length > publicAt && !entry.prompt.includes(OPENING);
    this.#surroundings.onPrefill({
      request,
      engine,
      flaw,
      isRestarted: this.#runCount > 1,
      atMs: this.#surroundings.clock.nowMs(),
      mode: modeOf(prompt, body, engine),
      salt: body.cache_salt,
      /** The other requests whose private text it could have reused, and those whose text it did. */
      held: writersOf(matches),
      reused: writersOf(hits),
      reusesPublic: publicAt >= 0 && hits.some(isWarmup),
    });
    return cached;
  }
}

/** How a request was isolated, as far as the server can see. */
function modeOf(prompt, body, { plugin }) {
  if (body.input) return "pooling";
  if (body.vllm_xargs && plugin) return "plugin";
  if (body.cache_prompt === false) return "uncached";
  return prompt.includes(MARKER_LEAD) ? "marker" : "salt";
}

/** A fault that comes midway comes after the first piece. */
function replyOf(request, { input }, usage) {
  if (input) {
    const whole = embeddingsOf(input, [request.id, request.tokenCount], usage);
    const half = Math.floor(whole.length / 2);
    return { pieces: [whole.slice(0, half)], ending: whole.slice(half) };
  }
  return {
    pieces: tokensOf(request).map((content) => sse(delta({ content }))),
    ending: `${sse(delta({}, "stop"))}${sse({ choices: [], usage })}data: [DONE]\n\n`,
  };
}

function embeddingsOf(inputs, embedding, usage) {
  return JSON.stringify({ data: inputs.map((_, index) => ({ index, embedding })), usage });
}

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const lengthOf = (prompts) => sum(prompts.map(({ length }) => length));
