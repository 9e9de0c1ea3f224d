// @module-tag outside
// The gateways and Valkey are real. The engine is a double, so that it can be late on cue. Only that
// nothing is early is checked, which no slow machine can break.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { freshText, gatewayForTest, say, user } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { startValkey } from "../../testing/valkey.ts";

const STORES = {
  "a folder": async () => scratchFolder(),
  Valkey: async (context) => (await startValkey(context)).url,
};
const POLICIES = {
  default: { scope: "shared", padding: { auto: true, overrunsPerHour: 0 } },
  open: { scope: "user" },
};

describe.each(Object.keys(STORES))("on %s", (store) => {
  async function setUp(context) {
    const engine = await startFakeEngine({ msPerUncachedCharacter: 0.05 });
    const state = await STORES[store](context);
    const config = { state, models: modelsAt("vllm", [engine.url]), policies: POLICIES };
    const startWith = (...keys) => gatewayForTest({ ...config, keys });
    return { engine, startWith };
  }

  test("a guess waits for a prompt that went through a gateway that pads nobody", async (context) => {
    const { engine, startWith } = await setUp(context);
    const padding = await startWith(user("alice"));
    const plain = await startWith(user("unpadded", { policy: "open" }));
    await sleep(1500);
    const load = freshText(30_000);
    const startedMs = performance.now();
    const loading = plain.chat("unpadded", say(load));
    await expect.poll(() => engine.requestsWith(load).length).toBe(1);
    await padding.chat("alice", say("a"));
    // The double would have answered the guess at once, beside the load.
    expect(performance.now() - startedMs).toBeGreaterThan(30_000 * 0.05);
    await loading;
  });

  test("overruns on one gateway cost a caller reuse on another, and nobody else", async (context) => {
    const { engine, startWith } = await setUp(context);
    const first = await startWith(user("alice"));
    engine.script("LATE", () => {});
    const signal = AbortSignal.timeout(3000);
    await expect(first.post("alice", { messages: say("LATE") }, { signal })).rejects.toThrow();
    await expect.poll(() => first.metric("padding_total", "overrun")).toBe(1);

    const second = await startWith(user("alice"), user("bob"));
    const scopeOf = async (name) =>
      (await second.chat(name, say("a"))).headers.get("kvfence-scope");
    expect([await scopeOf("alice"), await scopeOf("bob")]).toEqual(["user", "shared"]);
  });
});
