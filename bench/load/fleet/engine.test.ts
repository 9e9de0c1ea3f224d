import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { freshText } from "../../../proto/support/filler-text.ts";
import { Engine } from "./engine.ts";
import { BLOCK_TOKENS, CACHE_TOKENS, PREFILL_TOKENS_PER_SECOND } from "./hardware.ts";

beforeEach(() => void vi.useFakeTimers({ toFake: ["setTimeout", "performance"] }));
afterEach(() => void vi.useRealTimers());

const textOf = (length) => freshText(Math.ceil(length / 4)).slice(0, length);

/** Sends the prompts together, and runs the engine until it is idle. */
function ask(engine, salt, ...prompts) {
  const startMs = performance.now();
  const replies = prompts.map((prompt) => {
    const reply = {};
    const onToken = (_, cachedTokens) =>
      Object.assign(reply, { cachedTokens, waitMs: performance.now() - startMs });
    engine.add({ salt, prompt, replyTokens: 1, onToken });
    return reply;
  });
  vi.runAllTimers();
  return replies;
}

test("a prompt hits under its own salt alone, until others push it out", () => {
  const engine = new Engine();
  const prompt = textOf(10 * BLOCK_TOKENS);
  ask(engine, "alice", prompt);
  expect(ask(engine, "alice", `${prompt}!`)).toMatchObject([{ cachedTokens: prompt.length }]);
  expect(ask(engine, "bob", prompt)).toMatchObject([{ cachedTokens: 0 }]);

  ask(engine, "bob", textOf(CACHE_TOKENS / 2), textOf(CACHE_TOKENS / 2));
  expect(ask(engine, "alice", prompt)).toMatchObject([{ cachedTokens: 0 }]);
  expect(engine.load).toEqual({ waitingCount: 0, runningCount: 0, cacheUse: 0 });
});

test("prompts wait for the prefill of those before them", () => {
  const secondOfWork = () => textOf(PREFILL_TOKENS_PER_SECOND);
  const replies = ask(new Engine(), "alice", secondOfWork(), secondOfWork());
  expect(replies.map(({ waitMs }) => Math.floor(waitMs / 1000))).toEqual([1, 2]);
});
