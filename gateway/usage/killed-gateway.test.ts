// @module-tag heavy
// The engine is a double, so that a reply can stay in flight. Stores and gateways are real.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { say } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../testing/served-gateway.ts";
import { startValkey } from "../../testing/valkey.ts";
import { HOLD_LEASE_MS } from "./usage-store.ts";

test.for(["folder", "Valkey"])(
  "on a %s, what a gateway set aside lasts while it lives, and lapses when it is killed",
  async (place, context) => {
    const engine = await startFakeEngine();
    engine.script("never-ends", () => {});
    const config = writeConfig(scratchFolder(), {
      state: place === "folder" ? scratchFolder() : (await startValkey(context)).url,
      models: modelsAt("vllm", [engine.url], { healthIntervalMs: 1000 }),
      limits: { maxQueueWaitMs: HOLD_LEASE_MS + 4000 },
      usage: { budgets: [{ tenant: "acme", monthlyTokens: 2000 }] },
    });
    const [doomed, survivor] = await Promise.all([serveGateway(config), serveGateway(config)]);
    doomed.post("alice", { messages: say("never-ends") }).catch(() => {});
    await expect.poll(() => engine.requestsWith("never-ends")).toHaveLength(1);
    const status = async () => (await survivor.post("bob", { messages: say("hi") })).status;
    expect(await status()).toBe(429);
    await doomed.kill();
    await expect.poll(status, { timeout: 4 * HOLD_LEASE_MS }).toBe(200);
  },
);
