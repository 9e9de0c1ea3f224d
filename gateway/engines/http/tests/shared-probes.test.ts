import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FakePlugin } from "../../../../testing/engines/fake-plugin.ts";
import { probedFleet, URL_OF_REPLICA } from "../../../../testing/engines/probed-fleet.ts";
import { OUTSIDE } from "../../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../../testing/scratch.ts";
import { SLOW } from "../../../../testing/slow.ts";
import { startValkey } from "../../../../testing/valkey.ts";
import { CALENDAR } from "../../../core/calendar.ts";

/** A round begins at the first health check after it is due, and takes a moment. */
const INTERVAL_MS = 60_000 + 3000;
/** A full round costs several times this, and a spot check less. */
const PROBING_TOKENS = 3000;

const hasLongText = ({ messages }) => messages?.at(-1).content.length > 1000;
const stateOf = (gateway) => gateway.replica().probeState;

function fleetOn(state = scratchFolder(), settings = {}) {
  return probedFleet(state, settings);
}

function refuseMetrics({ engine }) {
  const { intercept } = engine;
  engine.intercept = (call, response) =>
    call.route === "/metrics" ? (response.writeHead(404).end() ?? true) : intercept(call, response);
}

test(
  "a new gateway takes up the verdicts and warm prompts, and doctor does not",
  SLOW,
  async () => {
    const fleet = fleetOn();
    await fleet.start();
    await fleet.run(10_000);
    const startedMs = fleet.clock.nowMs();
    let gateway;
    const startOne = async () => ([gateway] = await fleet.start());
    expect(await fleet.costOf(startOne)).toBe(0);
    expect([gateway.isReady(), fleet.clock.nowMs() - startedMs < 1000]).toEqual([true, true]);
    expect(gateway.replica().standing.promises().P2.holds).toBe(true);

    const assess = () => fleet.finish(gateway.replica().assess(new AbortController().signal));
    expect(await fleet.costOf(assess)).toBeGreaterThan(10 * PROBING_TOKENS);
  },
);

test.each([
  ["other prompts", () => ({ publicPrompts: { other: { text: "Be brief." } } })],
  ["another entry", () => ({ model: { upstreamModel: "other" } })],
  ["no store", () => ({ hasStore: false })],
  ["a restarted server", ({ server }) => void Object.assign(server.engine, { startedAt: "2" })],
  ["a server with no start time", ({ server }) => refuseMetrics(server)],
])("a gateway with %s probes for itself", SLOW, async (_, change) => {
  const fleet = fleetOn();
  await fleet.start();
  // The first gateway's verdicts now say what is no longer so.
  fleet.server.engine.honoursSalt = false;
  const [gateway] = await fleet.start(1, change(fleet));
  expect(stateOf(gateway)).toBe("leaks");
});

test(
  "a gateway that could not count the ranks does not adopt one rank's verdict",
  SLOW,
  async () => {
    const fleet = fleetOn(undefined, { rankCount: 2 });
    await fleet.start();
    const { engine } = fleet.server;
    const { intercept } = engine;
    engine.intercept = (call, response) =>
      call.headers["x-data-parallel-rank"] > 1
        ? (response.writeHead(503).end() ?? true)
        : intercept(call, response);
    const gateway = await fleet.add();
    gateway.start();
    await fleet.runUntil(() => gateway.replica()?.standing.lastProbe !== undefined, 30_000);
    // Its requests take turns among the ranks.
    expect(gateway.replica().standing.lastProbe.outcome).toBe("unclear");
  },
);

test(
  "where one URL is another server for each gateway, nothing passes between them",
  SLOW,
  async () => {
    const fleet = fleetOn();
    const [sound] = await fleet.start();
    const to = fleet.anotherServer({ honoursSalt: false });
    const [leaking] = await fleet.start(1, { to });
    await fleet.run(5000);
    expect([sound, leaking].map(stateOf)).toEqual(["isolated", "leaks"]);
  },
);

test.each([
  ["ignores salts", { honoursSalt: false }],
  ["ignores them on text completions", { saltOf: (body) => body.messages && body.cache_salt }],
  ["ignores them in long chunks", { saltOf: (body) => !hasLongText(body) && body.cache_salt }],
])(
  "once the prober has gone, a replica that %s is found in the interval",
  SLOW,
  async (_, flaw) => {
    const fleet = fleetOn();
    const [prober] = await fleet.start();
    const probedMs = fleet.clock.nowMs();
    await fleet.run(45_000);
    const others = await fleet.start(2);
    await prober.close();
    Object.assign(fleet.server.engine, flaw);
    await fleet.run(probedMs + INTERVAL_MS - fleet.clock.nowMs());
    await fleet.run(2000);
    expect(others.map(stateOf)).toEqual(["leaks", "leaks"]);
  },
);

test.each([
  ["right", 0],
  ["an hour ahead", 3_600_000],
])("the work of a gateway that dies, its clock %s, is taken over", SLOW, async (_, skewMs) => {
  const fleet = fleetOn();
  const { nowMs } = CALENDAR;
  CALENDAR.nowMs = () => nowMs() + skewMs;
  const dying = await fleet.add();
  dying.start();
  await fleet.runUntil(() => fleet.server.freshTokens > 1000, 10_000);
  dying.hasStore = false;
  await dying.close();
  CALENDAR.nowMs = nowMs;
  const diedMs = fleet.clock.nowMs();
  const [heir] = await fleet.start();
  expect([heir.isReady(), fleet.clock.nowMs() - diedMs < 12_000]).toEqual([true, true]);
});

test("a routine round is light, and one after a change of template is full", SLOW, async () => {
  const fleet = fleetOn();
  await fleet.start();
  expect(await fleet.costOf(() => fleet.run(INTERVAL_MS))).toBeLessThan(PROBING_TOKENS);
  const { engine } = fleet.server;
  const { template } = engine;
  engine.template = (body) => `Friday. ${template(body)}`;
  expect(await fleet.costOf(() => fleet.run(20_000))).toBeGreaterThan(2 * PROBING_TOKENS);
});

test("under the plugin, a routine round leaves nothing in any account", SLOW, async () => {
  const fleet = fleetOn(undefined, { plugin: new FakePlugin() });
  await fleet.start();
  expect(await fleet.costOf(() => fleet.run(INTERVAL_MS))).toBeGreaterThan(0);
  expect(fleet.server.engine.cache.drop(({ owner }) => owner !== undefined)).toBe(0);
});

for (const store of ["a folder", "Valkey"]) {
  const name = `on ${store}, a leak closes the replica everywhere at once, until it is reopened`;
  test(name, store === "Valkey" ? OUTSIDE : SLOW, async (context) => {
    const state = store === "Valkey" ? (await startValkey(context)).url : scratchFolder();
    const fleet = fleetOn(state);
    const { engine } = fleet.server;
    const [other] = await fleet.start();
    other.histories.of(URL_OF_REPLICA).notePrivateState();
    // With an entry of its own, it can have learnt of the leak only by its own probe.
    const [finder] = await fleet.start(1, { model: { probeIntervalMs: 4000 } });
    await expect.poll(() => [other, finder].every(({ bulletin }) => bulletin.isLive)).toBe(true);

    other.hasStore = false;
    engine.honoursSalt = false;
    await fleet.runUntil(() => stateOf(finder) === "leaks", 10_000);
    // No virtual time passes here, so the news comes by no poll or probe.
    await expect.poll(() => stateOf(other)).toBe("leaks");

    engine.honoursSalt = true;
    for (const gateway of [finder, other]) await gateway.close();
    const restarted = await fleet.start(2, { model: { probeIntervalMs: 50_000 } });
    await fleet.run(5000);
    expect(restarted.map(stateOf)).toEqual(["leaks", "leaks"]);
    expect(restarted[0].histories.of(URL_OF_REPLICA).holdsPrivateState).toBe(true);

    const reopening = restarted[0].histories.reopen(URL_OF_REPLICA);
    expect(await fleet.finish(reopening)).toEqual([URL_OF_REPLICA]);
    const areReady = () => restarted.every((gateway) => gateway.isReady());
    const cost = await fleet.costOf(() => fleet.runUntil(areReady, 20_000));
    expect([areReady(), cost > PROBING_TOKENS]).toEqual([true, true]);
  });
}

test("a lost record is restored, and only the engine's restart ends a leak", SLOW, async () => {
  const state = scratchFolder();
  const fleet = fleetOn(state, { honoursSalt: false });
  const [first] = await fleet.start();
  await fleet.run(5000);
  fleet.server.engine.honoursSalt = true;
  rmSync(join(state, "records-v1"), { recursive: true });
  await fleet.run(5000);
  await first.close();
  const [second] = await fleet.start();
  expect(stateOf(second)).toBe("leaks");

  await second.close();
  fleet.server.engine.startedAt = "later";
  const [third] = await fleet.start();
  expect(third.isReady()).toBe(true);
});
