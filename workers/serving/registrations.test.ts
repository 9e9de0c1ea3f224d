import { expect, test } from "vitest";
import { PrefixCache } from "../../kvcache/prefix-cache.ts";
import { Registrations } from "./registrations.ts";

// The generator is a double, so that a release can come at the worst moment.
test("a prefix is computed again if the one that it borrows from is released meanwhile", async () => {
  const options = { capacityBlocks: 64, idleTtlMs: 1000, eviction: "fenced" };
  const cache = new PrefixCache({ model: "m", blockTokens: 1, ...options });
  let meanwhile = () => {};
  const registrations = new Registrations(cache, {
    async prefill(_sender, { prompt, partition }, keep) {
      const lease = partition.acquire(prompt, performance.now());
      const cachedTokens = lease.tokenCount;
      meanwhile();
      const computedTokens = prompt.length - cachedTokens;
      const result = keep({ cachedTokens, computedTokens, handOver: () => ({}) });
      lease.release(performance.now());
      return result;
    },
  });
  const lane = {
    places: { run: (_path, _signal, work) => work() },
    text: { encode: async (_path, { text }) => [...Buffer.from(text)] },
  };
  const payer = { party: { id: "app", accounts: [] }, allowance: { id: "app", capBlocks: 64 } };
  const register = (text) =>
    registrations.register(
      { id: text, audience: "app", payer, prompt: { kind: "text", text }, ttlMs: 1000 },
      { lane },
    );

  await register("common, first");
  meanwhile = () => registrations.release("common, first");
  const { pinnedTokens, computedTokens } = await register("common, second");
  expect(pinnedTokens).toBeGreaterThanOrEqual("common, second".length);
  expect(computedTokens).toBe(pinnedTokens);
});
