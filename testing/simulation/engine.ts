import { Cancellation } from "../../gateway/core/cancellation.ts";
import { sleep } from "../../gateway/core/clock.ts";
import { GatewayError } from "../../gateway/core/errors.ts";
import { textOf } from "../../gateway/core/request.ts";
import { notReady } from "../../gateway/engines/replica.ts";
import { logprobsAfter } from "../engines/fake-logprobs.ts";

/** Every prompt opens with this, so any two in one domain of one server share a prefix. */
const OPENING = "Request number ";
/** Refusing longer probes keeps the gateway's measurement of cold times short. */
const MAX_PROBE_LENGTH = 100;
const PROBE_PLAN = { firstTokenMs: 2, tokenMs: 0, tokenCount: 0, engineFaults: [] };

export const promptOf = ({ id, fillerBytes }) => `${OPENING}${id} ${"x".repeat(fillerBytes)}`;

export function tokensOf({ id, tokenCount }) {
  return Array.from({ length: tokenCount }, (_, index) => `${id}.${index} `);
}

const failure = () => new GatewayError("engine_failed", "It failed.", { isRetryable: true });

/** A model server. Its cache outlasts the replicas that reloads make for it. */
class Server {
  isUp = true;
  /** For each domain, the requests whose prompts it holds. */
  #cache = new Map();

  /** Caches the request's prompt, and gives the earlier requests whose prefix it could reuse. */
  prefill(domain, request) {
    const earlier = this.#cache.get(domain) ?? [];
    this.#cache.set(domain, [...earlier, request]);
    return earlier.filter((other) => other !== request);
  }
}

/** An `Engine` whose servers do with each request what the schedule says. */
export class SimulatedEngine {
  allowedFields = new Set();
  replicas = [];
  /** Each time a server read a prompt: `{ request, url, atMs, reused }`. */
  prefills = [];
  #servers = new Map();

  constructor({ clock, requests, replicaStartMs }) {
    Object.assign(this, { clock, requests, replicaStartMs });
  }

  lacks() {
    return {};
  }

  replicaAt(context) {
    const replica = new SimulatedReplica(this, this.#serverAt(context.url), context);
    this.replicas.push(replica);
    return replica;
  }

  takeDown(url) {
    this.#serverAt(url).isUp = false;
    for (const replica of this.replicas) if (replica.name === url) replica.failAll();
  }

  bringUp(url) {
    this.#serverAt(url).isUp = true;
  }

  #serverAt(url) {
    if (!this.#servers.has(url)) this.#servers.set(url, new Server());
    return this.#servers.get(url);
  }
}

class SimulatedReplica {
  probeState = "isolated";
  warmupTokens = 0;
  maxRunningRequests = 4;
  isClosed = false;
  /** For each generation that has neither ended nor been told to stop, the request that it is for. */
  work = new Map();
  mostRequestsAtOnce = 0;
  /** Requests that it was working on when it was closed, or was given afterwards. */
  abandoned = [];
  #hasStarted = false;
  #engine;
  #server;

  constructor(engine, server, { name, pool }) {
    Object.assign(this, { name, pool });
    this.#engine = engine;
    this.#server = server;
  }

  get isReady() {
    return this.#hasStarted && this.#server.isUp && !this.isClosed;
  }

  get requests() {
    return [...this.work.values()].filter((request) => request !== PROBE_PLAN);
  }

  async start() {
    const { clock, replicaStartMs } = this.#engine;
    if (replicaStartMs > 0) await sleep(clock, replicaStartMs);
    this.#hasStarted = true;
  }

  update() {}

  refusalOf() {
    return this.isReady ? undefined : notReady();
  }

  async countTokens(job, signal) {
    const { firstTokenMs } = this.#requestOf(job) ?? PROBE_PLAN;
    if (firstTokenMs >= 10) await sleep(this.#engine.clock, firstTokenMs / 10, signal);
    signal.throwIfAborted();
    return promptIn(job).length;
  }

  async generate(job, signal) {
    if (job.request.topLogprobs > 1) {
      return { sharing: { publicUse: "none" }, events: firstTokenOf(job) };
    }
    const request = this.#requestOf(job) ?? PROBE_PLAN;
    if (request === PROBE_PLAN && promptIn(job).length > MAX_PROBE_LENGTH) {
      throw new GatewayError("context_length_exceeded", "The prompt is too long.");
    }
    if (this.isClosed && request !== PROBE_PLAN) this.abandoned.push(request);
    return { sharing: { publicUse: "none" }, events: this.#events(job, request, signal) };
  }

  failAll() {
    for (const stop of this.work.keys()) stop.abort(failure());
  }

  async close() {
    this.isClosed = true;
    this.abandoned.push(...this.requests);
    this.failAll();
  }

  #requestOf(job) {
    const prompt = promptIn(job);
    if (!prompt.startsWith(OPENING)) return undefined;
    return this.#engine.requests[Number.parseInt(prompt.slice(OPENING.length), 10)];
  }

  async *#events(job, request, signal) {
    signal.throwIfAborted();
    if (!this.isReady) throw failure();
    const stop = new Cancellation();
    stop.addEventListener("abort", () => this.work.delete(stop));
    signal.addEventListener("abort", () => stop.abort(signal.reason));
    this.work.set(stop, request);
    this.mostRequestsAtOnce = Math.max(this.mostRequestsAtOnce, this.requests.length);
    const pause = async (durationMs) => {
      if (durationMs > 0) await sleep(this.#engine.clock, durationMs, stop);
      stop.throwIfAborted();
    };

    let usage;
    try {
      const fault = request.engineFaults[request.attemptCount];
      if (request !== PROBE_PLAN) request.attemptCount++;
      if (fault === "fails at once") throw failure();
      if (fault === "refuses") throw new GatewayError("engine_rejected", "It refused.");
      const cachedTokens = this.#prefill(job, request);
      await pause(fault === "never starts" ? Number.POSITIVE_INFINITY : request.firstTokenMs);
      for (const text of tokensOf(request)) {
        yield { kind: "text", text };
        await pause(fault === "stalls midway" ? Number.POSITIVE_INFINITY : request.tokenMs);
        if (fault === "fails midway") throw failure();
        if (fault === "ends early") return;
      }
      const promptTokens = Math.ceil(promptIn(job).length / 4);
      usage = { promptTokens, cachedTokens, outputTokens: request.tokenCount };
    } finally {
      this.work.delete(stop);
    }
    yield { kind: "finish", reason: "stop", usage };
  }

  #prefill(job, request) {
    if (request === PROBE_PLAN) return 0;
    const reused = this.#server.prefill(job.placement.domain, request);
    const { prefills, clock } = this.#engine;
    prefills.push({ request, url: this.name, atMs: clock.nowMs(), reused });
    return reused.length > 0 ? Math.floor(OPENING.length / 4) : 0;
  }
}

/** For the gateway's comparison of hits with misses. These numbers follow from the prompt alone. */
async function* firstTokenOf(job) {
  const logprobs = [logprobsAfter(promptIn(job), "a", job.request.topLogprobs)];
  yield { kind: "text", text: "a", logprobs };
  yield { kind: "finish", reason: "length" };
}

function promptIn({ request: { input } }) {
  return input.kind === "text" ? input.text : textOf(input.messages[0]);
}
