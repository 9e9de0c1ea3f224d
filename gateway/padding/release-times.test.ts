// @module-tag slow
// Real gateways on a manual clock, where the time of every byte can be compared exactly. The engine
// is a model of one, so that a test can choose which requests hit and change nothing else.

import { describe, expect, onTestFinished, test, vi } from "vitest";
import { seededRandom } from "../../proto/support/seeded-random.ts";
import { user } from "../../testing/gateway.ts";
import { ORDERS } from "../../testing/simulation/batching-engine.ts";
import { PacedWorld } from "../../testing/simulation/paced-world.ts";
import { CALENDAR } from "../core/calendar.ts";
import { MissQueue } from "../fleet/queues/miss-queue.ts";

const SEED_COUNT = Number(process.env.KVFENCE_SIMULATION_RUNS || 12);
const PADDED_KEYS = ["auto", "fixed", "paced"];
const CONFIG = {
  policies: {
    auto: { scope: "shared", padding: { auto: true } },
    fixed: { scope: "shared", padding: { ttftMs: 120 } },
    paced: { scope: "tenant", padding: { auto: true, tokenIntervalMs: 30 } },
    open: { scope: "user" },
  },
  keys: [
    ...[...PADDED_KEYS, "open"].map((name) => user(name, { policy: name })),
    user("colleague", { policy: "auto" }),
    user("zoe", { tenant: "globex", policy: "auto" }),
  ],
};

const promptOf = (id, length) => `#${id} `.padEnd(length, "x");
const isCallers = (prompt) => prompt.startsWith("#");

async function worldOf(settings) {
  const world = await PacedWorld.start({ config: CONFIG, isHit: isCallers, ...settings });
  onTestFinished(() => world.stop());
  return world;
}

/** Bursts of prompts and streams, from padded keys and an unpadded one, through either gateway. */
function trafficOf(seed) {
  const random = seededRandom(seed);
  const below = (limit) => Math.floor(random() * limit);
  let atMs = 0;
  return Array.from({ length: 24 }, (_, id) => {
    atMs += below(4) === 0 ? below(600) : below(15);
    const key = [...PADDED_KEYS, "open"][below(4)];
    // How much of an unpadded reply was made before a hang-up is a length, and a hit changes it.
    const hangsUp = key !== "open" && below(10) === 0;
    return {
      atMs: atMs + random(),
      key,
      prompt: promptOf(id, 20 + below(below(2) === 0 ? 100 : 2500)),
      outputTokens: 1 + below(30),
      gateway: below(2),
      hangUpAfterMs: hangsUp ? below(500) : undefined,
    };
  });
}

async function runOf(seed, hitShare, plant) {
  const traffic = trafficOf(seed);
  const random = seededRandom(`hits ${seed}`);
  const hits = new Set(traffic.filter(() => random() < hitShare).map(({ prompt }) => prompt));
  const orders = Object.keys(ORDERS);
  const world = await PacedWorld.start({
    config: CONFIG,
    gatewayCount: 2,
    order: orders[seed % orders.length],
    placeCount: seed % 3 === 0 ? 4 : 32,
    isHit: (prompt) => hits.has(prompt),
  });
  const unplant = plant?.(world);
  const replies = await world.play(traffic).finally(unplant);
  await world.stop();
  return {
    padded: replies.filter((_, index) => traffic[index].key !== "open"),
    unpadded: replies.filter((_, index) => traffic[index].key === "open"),
    hitCount: world.engine.hitCount,
    outcomes: new Set(world.outcomes),
  };
}

test.each(Array.from({ length: SEED_COUNT }, (_, seed) => seed))(
  "seed %i: which requests hit changes no time of any padded reply",
  async (seed) => {
    const [none, some, all] = [await runOf(seed, 0), await runOf(seed, 0.5), await runOf(seed, 1)];
    expect([none.hitCount, some.hitCount > 0, all.hitCount > 15]).toEqual([0, true, true]);
    expect(all.unpadded).not.toEqual(none.unpadded);
    for (const run of [none, some, all]) {
      expect(run.outcomes).toEqual(new Set(["on_time"]));
      expect(run.padded).toEqual(none.padded);
    }
  },
);

test("it does, if each deadline is for its own request alone", async () => {
  const isolateQueues = ({ clock }) => {
    const { open } = MissQueue.prototype;
    const alone = vi.spyOn(MissQueue.prototype, "open").mockImplementation(function () {
      return open.call(new MissQueue(this.terms, clock, () => {}));
    });
    return () => alone.mockRestore();
  };
  const [none, all] = [await runOf(1, 0, isolateQueues), await runOf(1, 1, isolateQueues)];
  expect(all.padded.map(({ timesMs }) => timesMs)).not.toEqual(
    none.padded.map(({ timesMs }) => timesMs),
  );
});

test("a long unpadded stream leaves the queue at a time that no hit changes", async () => {
  const lastReplyWhere = async (isHit) => {
    const world = await worldOf({ isHit, placeCount: 2 });
    const replies = await world.play([
      { key: "open", prompt: promptOf(0, 20), outputTokens: 6000, atMs: 0 },
      { key: "auto", prompt: promptOf(1, 3000), atMs: 1000 },
      { key: "auto", prompt: promptOf(2, 20), outputTokens: 3000, atMs: 26_000 },
      { key: "auto", prompt: promptOf(3, 20), atMs: 30_000 },
    ]);
    expect(world.outcomes).toEqual(Array(3).fill("on_time"));
    return replies.at(-1);
  };
  expect(await lastReplyWhere(isCallers)).toEqual(await lastReplyWhere(() => false));
});

test("a request waits for the work ahead of it, and a fixed deadline is the least it waits", async () => {
  const world = await worldOf();
  const guess = { key: "fixed", prompt: promptOf(0, 20) };
  const [alone, , behind] = await world.play([
    { ...guess, atMs: 0 },
    { key: "open", prompt: promptOf(1, 3000), atMs: 1000 },
    { ...guess, atMs: 1010 },
  ]);
  expect(alone.timesMs[0]).toBe(130);
  expect(behind.timesMs[0] - 1010).toBeGreaterThan(450);
});

test("a request that would wait past its limit is refused and not sent, but another tenant's is served", async () => {
  const world = await worldOf({ config: { ...CONFIG, limits: { firstTokenTimeoutMs: 3000 } } });
  const flood = [0, 1, 2, 3].map((id) => ({ key: "auto", prompt: promptOf(id, 3500), atMs: id }));
  const replies = await world.play([...flood, { key: "zoe", prompt: promptOf(9, 3500), atMs: 9 }]);
  expect(replies.map(({ status }) => status)).toEqual([200, 200, 503, 503, 200]);
  expect([replies[2].timesMs, world.engine.hitCount]).toEqual([[2], 3]);
});

test("while unpadded callers send more than the queue can foretell, nothing padded is reused", async () => {
  const world = await worldOf();
  const flood = Array.from({ length: 60 }, (_, id) => ({
    key: "open",
    prompt: promptOf(id, 3500),
    atMs: 10 * id,
  }));
  const guessAt = (atMs) => ({ key: "auto", prompt: promptOf(99, 100), atMs });
  const [during, after] = await world.play([guessAt(700), guessAt(60_000), ...flood]);
  expect([during.scope, after.scope]).toEqual(["request", "shared"]);
  expect(during.timesMs[0] - 700).toBeLessThan(100);
});

describe("overruns", () => {
  const spaced = (count, request) =>
    Array.from({ length: count }, (_, id) => ({
      key: "auto",
      prompt: promptOf(id, 2000),
      atMs: 10_000 * id,
      ...request,
    }));
  const scopesOf = (replies) => replies.map(({ scope }) => scope);

  async function slowWorld(settings) {
    const world = await worldOf({ isHit: () => false, ...settings });
    world.engine.slowness = 2.5;
    return world;
  }

  test("a late first token leaves at twice its deadline", async () => {
    const [onTime] = await (await worldOf()).play(spaced(1));
    const [late] = await (await slowWorld()).play(spaced(1));
    expect(late.timesMs[0] / onTime.timesMs[0]).toBeCloseTo(2, 1);
  });

  test.each([
    ["waits", undefined],
    ["hangs up when nothing comes", 450],
  ])(
    "a caller who %s reuses only its own text after six, for an hour",
    async (_, hangUpAfterMs) => {
      const world = await slowWorld();
      const replies = await world.play(spaced(7, { hangUpAfterMs }));
      expect(scopesOf(replies)).toEqual([...Array(6).fill("shared"), "user"]);
      expect(scopesOf(await world.play(spaced(1, { key: "colleague" })))).toEqual(["shared"]);

      const later = vi.spyOn(CALENDAR, "nowMs").mockReturnValue(Date.now() + 3_600_001);
      onTestFinished(() => later.mockRestore());
      expect(scopesOf(await world.play(spaced(1)))).toEqual(["shared"]);
    },
  );

  test("one caller's late replies count against another whose guesses they could show", async () => {
    const world = await slowWorld({ gatewayCount: 2, order: "shortest first" });
    const guesses = spaced(7, { key: "colleague", prompt: promptOf(0, 20), gateway: 1 });
    const observers = spaced(7).map((request) => ({ ...request, atMs: request.atMs + 5 }));
    const replies = await world.play([...guesses, ...observers]);
    expect(scopesOf(replies).slice(0, 7)).toEqual([...Array(6).fill("shared"), "user"]);
  });

  test("one stall costs each caller as many as it had in flight, however many replies it made late", async () => {
    const world = await slowWorld();
    world.engine.slowness = 20;
    const together = (key, count) => spaced(count, { key, atMs: 0 });
    await world.play([...together("auto", 6), ...together("colleague", 1), ...together("zoe", 1)]);
    expect(world.outcomes).toEqual(Array(8).fill("overrun"));
    const later = await world.play(["auto", "colleague", "zoe"].flatMap((key) => together(key, 1)));
    expect(scopesOf(later)).toEqual(["user", "shared", "shared"]);
  });

  test("a queue that gives up counts against every guess that it lets go", async () => {
    const world = await worldOf({ placeCount: 64 });
    const flood = spaced(60, { key: "open", prompt: promptOf(0, 3500), atMs: 5 });
    await world.play([...spaced(6, { atMs: 0 }), ...flood]);
    expect(scopesOf(await world.play(spaced(1, { atMs: 60_000 })))).toEqual(["user"]);
  });

  test("a caller has no more than 32 guesses in flight", async () => {
    const world = await worldOf({ placeCount: 64 });
    const replies = await world.play(spaced(34, { atMs: 0, prompt: promptOf(0, 20) }));
    expect(scopesOf(replies)).toEqual([...Array(32).fill("shared"), "user", "user"]);
  });

  test("a stream on an engine that stays slow pauses for longer each time, and so seldom", async () => {
    const world = await slowWorld();
    const noteOverrun = vi.spyOn(world.gateways[0].deployment.fleet.board, "noteOverrun");
    const [{ status }] = await world.play(
      spaced(1, { prompt: promptOf(0, 20), outputTokens: 400 }),
    );
    expect([status, world.outcomes]).toEqual([200, ["on_time", "missed_beat"]]);
    expect(noteOverrun.mock.calls.length).toBeLessThan(6);
  });
});

describe("lanes", () => {
  const LANES = { lanes: ["acme", "globex"], lanePacing: { maxPromptTokens: 2000 } };
  const config = { keys: [user("alice"), user("zoe", { tenant: "globex" })] };
  const ownTraffic = Array.from({ length: 12 }, (_, id) => ({
    key: "alice",
    prompt: promptOf(id, id % 2 === 0 ? 30 : 1900),
    outputTokens: 40,
    atMs: 150 * id,
    gateway: id % 2,
  }));
  const flood = (length, outputTokens) =>
    Array.from({ length: 40 }, (_, id) => ({
      key: "zoe",
      prompt: promptOf(100 + id, length),
      outputTokens,
      atMs: 3 * id,
      gateway: id % 2,
    }));

  async function ownRepliesBeside(others, settings) {
    const world = await worldOf({ config, gatewayCount: 2, placeCount: 16, ...settings });
    const replies = await world.play([...ownTraffic, ...others]);
    expect(new Set(replies.map(({ status }) => status))).toEqual(new Set([200]));
    return replies.slice(0, ownTraffic.length);
  }

  test.each(Object.keys(ORDERS).slice(0, 2))(
    "on an engine that goes %s, a lane's replies leave at the same times whatever another sends",
    async (order) => {
      const settings = { order, model: LANES, isHit: () => false };
      const alone = await ownRepliesBeside([], settings);
      expect(await ownRepliesBeside(flood(2000, 1), settings)).toEqual(alone);
      expect(await ownRepliesBeside(flood(20, 60), settings)).toEqual(alone);
      expect(await ownRepliesBeside(flood(2000, 1), { ...settings, isHit: isCallers })).toEqual(
        alone,
      );
    },
  );

  test("a lane does not pay for requests that hung up before they were sent", async () => {
    const world = await worldOf({ config, model: LANES, placeCount: 16 });
    const impatient = flood(2000, 1).map((each) => ({ ...each, gateway: 0, hangUpAfterMs: 500 }));
    const small = { key: "zoe", prompt: promptOf(0, 20) };
    const [alone] = await world.play([{ ...small, atMs: 0 }]);
    const [sentMs, atMs] = [alone.timesMs.at(-1), 2000];
    const [after] = await world.play([{ ...small, atMs }, ...impatient]);
    expect(after.timesMs[0] - sentMs - atMs).toBeLessThan(2 * alone.timesMs[0]);
  });

  test("without lanes they do not", async () => {
    expect(await ownRepliesBeside(flood(20, 1))).not.toEqual(await ownRepliesBeside([]));
  });

  test("a prompt past the lanes' limit is refused, and so is all work on an engine with too few places", async () => {
    const statusOf = async (length, placeCount) => {
      const world = await worldOf({ config, model: LANES, placeCount });
      return (await world.play([{ key: "zoe", prompt: promptOf(0, length), atMs: 0 }]))[0].status;
    };
    const statuses = [await statusOf(2000, 2), await statusOf(2001, 2), await statusOf(20, 1)];
    expect(statuses).toEqual([200, 400, 503]);
  });
});
