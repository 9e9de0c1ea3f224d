import { sleep } from "../../gateway/core/clock.ts";
import { GatewayError } from "../../gateway/core/errors.ts";
import { textOf } from "../../gateway/core/request.ts";
import { logprobsAfter } from "../engines/fake-logprobs.ts";

const CONTEXT_TOKENS = 4000;
const STEP_MS = 4;
const STREAM_MS = 0.5;
const PROMPT_TOKEN_MS = 0.1;
const CHUNK_TOKENS = 512;

/** How a step's budget of prompt tokens is divided, and whether streams get a token beside them. */
export const ORDERS = {
  "first come, first served": { pick: (prompts) => prompts, mixes: true },
  "prompts first": { pick: (prompts) => prompts, mixes: false },
  "newest first": { pick: (prompts) => prompts.toReversed(), mixes: true },
  "shortest first": {
    pick: (prompts) => prompts.toSorted((left, right) => left.promptLeft - right.promptLeft),
    mixes: true,
  },
};

/**
 * An engine with one server that works in steps on a manual clock, so that its requests hold each
 * other up. A token is a character, and `isHit` says which prompts are cached.
 */
export class BatchingEngine {
  allowedFields = new Set();
  probeState = "isolated";
  standing = { warmupTokens: 0, promises() {} };
  isReady = true;
  contextTokens = CONTEXT_TOKENS;
  /** Makes every step this many times longer. */
  slowness = 1;
  hitCount = 0;
  #requests = [];
  #isRunning = false;

  constructor({ clock, order, isHit, placeCount }) {
    Object.assign(this, { clock, order: ORDERS[order], isHit, maxRunningRequests: placeCount });
  }

  lacks() {
    return {};
  }

  replicaAt({ name }) {
    this.name = name;
    return this;
  }

  async start() {}
  async close() {}
  update() {}
  refusalOf() {}

  async countTokens(job) {
    return promptIn(job).length;
  }

  async generate(job, signal) {
    const prompt = promptIn(job);
    if (prompt.length > CONTEXT_TOKENS) throw new GatewayError("context_length_exceeded", "Long.");
    const isHit = job.resolved.scope !== "request" && this.isHit(prompt, job);
    this.hitCount += Number(isHit);
    const request = {
      promptLeft: isHit ? 1 : prompt.length,
      outputTokens: job.request.maxOutputTokens,
      madeTokens: 0,
      wake() {},
      signal,
    };
    this.#requests.push(request);
    if (!this.#isRunning) void this.#run();
    return { sharing: { publicUse: "none" }, events: eventsOf(request, job, prompt.length) };
  }

  async #run() {
    this.#isRunning = true;
    while (this.#requests.length > 0) {
      const running = this.#requests.slice(0, this.maxRunningRequests);
      const prompts = running.filter(({ promptLeft }) => promptLeft > 0);
      const mayDecode = this.order.mixes || prompts.length === 0;
      const streams = running.filter(({ promptLeft }) => mayDecode && promptLeft === 0);
      let budget = CHUNK_TOKENS;
      for (const request of this.order.pick(prompts)) {
        const tokens = Math.min(budget, request.promptLeft);
        budget -= tokens;
        request.promptLeft -= tokens;
        if (request.promptLeft === 0) streams.push(request);
      }
      const promptMs = (CHUNK_TOKENS - budget) * PROMPT_TOKEN_MS;
      await sleep(this.clock, this.slowness * (STEP_MS + streams.length * STREAM_MS + promptMs));
      for (const request of streams) {
        request.madeTokens++;
        request.wake();
      }
      this.#requests = this.#requests.filter(
        ({ madeTokens, outputTokens, signal }) => madeTokens < outputTokens && !signal.aborted,
      );
    }
    this.#isRunning = false;
  }
}

async function* eventsOf(request, job, promptTokens) {
  const { outputTokens, signal } = request;
  signal.addEventListener("abort", () => request.wake());
  const { topLogprobs } = job.request;
  const logprobs =
    topLogprobs === undefined ? undefined : [logprobsAfter(promptIn(job), "a", topLogprobs)];
  for (let sent = 0; sent < outputTokens; sent++) {
    while (request.madeTokens <= sent && !signal.aborted) {
      await new Promise((resolve) => {
        request.wake = resolve;
      });
    }
    signal.throwIfAborted();
    yield { kind: "text", text: "a", logprobs };
  }
  yield { kind: "finish", reason: "length", usage: { promptTokens, outputTokens } };
}

function promptIn({ request: { input } }) {
  return input.kind === "text" ? input.text : textOf(input.messages.at(-1));
}
