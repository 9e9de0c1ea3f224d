import { expect, onTestFinished, test, vi } from "vitest";
import { FakePlugin } from "../../../../testing/engines/fake-plugin.ts";
import { probedFleet } from "../../../../testing/engines/probed-fleet.ts";
import { OUTSIDE } from "../../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../../testing/scratch.ts";
import { SLOW } from "../../../../testing/slow.ts";
import { startValkey } from "../../../../testing/valkey.ts";
import { CARRIERS } from "../modes/carriers/carriers.ts";
import { CarrierProbes } from "../modes/carriers/probes.ts";

/** With this set, the figures are printed. An hour takes in the full probe that ends each. */
const givenMinutes = Number(process.env.KVFENCE_PROBE_MINUTES);
/** It ends midway between two rounds. */
const IDLE_SECONDS = 60 * (givenMinutes || 1) + 20;

async function costsOf(gatewayCount, state, mode) {
  const plugin = mode === "plugin" ? new FakePlugin() : undefined;
  const fleet = probedFleet(state, { plugin, remembersWords: true });
  const gateways = [];
  const startTokens = await fleet.costOf(async () => {
    gateways.push(...(await fleet.start(gatewayCount)));
  });
  const readyMs = Math.round(fleet.clock.nowMs());
  const idleTokens = await fleet.costOf(() => fleet.run(1000 * IDLE_SECONDS));
  for (const gateway of gateways) {
    expect([gateway.isReady(), gateway.replica().probeState]).toEqual([true, "isolated"]);
    expect(gateway.replica().standing.pluginUse.status !== undefined).toBe(mode === "plugin");
  }
  for (const gateway of gateways) await gateway.close();
  const tokensPerSecond = idleTokens / (IDLE_SECONDS - 20);
  return { startTokens, filledWords: fleet.server.filledWords, readyMs, tokensPerSecond };
}

for (const [mode, store, options] of [
  ["marker", "a folder", SLOW],
  ["plugin", "Valkey", OUTSIDE],
]) {
  test(`with the ${mode}, 20 gateways on ${store} cost what one does`, options, async (context) => {
    const state = store === "Valkey" ? (await startValkey(context)).url : scratchFolder();
    const one = await costsOf(1, state, mode);
    const twenty = await costsOf(20, state, mode);
    if (givenMinutes) console.log(mode, JSON.stringify({ one, twenty }));

    expect(one.tokensPerSecond).toBeGreaterThan(5);
    expect(twenty.tokensPerSecond).toBeLessThan(30);
    expect(twenty.tokensPerSecond).toBeLessThan(1.2 * one.tokensPerSecond);
    expect(twenty.startTokens).toBeLessThan(1.2 * one.startTokens);
    expect(twenty.filledWords).toBe(one.filledWords);
    expect(twenty.readyMs).toBeLessThan(one.readyMs + 3000);
  });
}

test("tools and schemas that callers use on every gateway are probed once", SLOW, async () => {
  // Each replica's first round shows us its carriers, which stand in for callers' requests here.
  const renew = vi.spyOn(CarrierProbes.prototype, "renew");
  onTestFinished(() => renew.mockRestore());
  const fleet = probedFleet(scratchFolder());
  await fleet.start(2);
  const names = Object.keys(CARRIERS);
  const { signal } = new AbortController();
  const costs = [];
  for (const carriers of [...renew.mock.contexts]) {
    const use = () => Promise.all(names.map((name) => carriers.decide(name, signal)));
    costs.push(await fleet.costOf(() => fleet.finish(use())));
    expect(names.filter((name) => !carriers.isClosed(name))).toEqual([]);
  }
  expect(costs[0]).toBeGreaterThan(5000);
  expect(costs[1]).toBeLessThan(costs[0] / 20);
  if (!givenMinutes) return;

  const idleTokens = await fleet.costOf(() => fleet.run(1000 * IDLE_SECONDS));
  const tokensPerSecond = idleTokens / (IDLE_SECONDS - 20);
  console.log("carriers", JSON.stringify({ costs, tokensPerSecond }));
});
