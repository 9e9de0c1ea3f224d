// The bulletin is a double, so that messages can be late and gateways can bid at the same moment.
// real-shared-context.test.ts has real gateways, stores and llama.cpp.

import fc from "fast-check";
import { expect, test } from "vitest";
import { times } from "../../../../../testing/load.ts";
import { ManualClock } from "../../../../../testing/manual-clock.ts";
import { SLOW } from "../../../../../testing/slow.ts";
import { ContextRooms } from "./context-rooms.ts";

const CAPACITY = 2048;

function worldOf(delaysMs = [1]) {
  const clock = new ManualClock();
  const members = [];
  const world = { clock, postCount: 0, heldTokens: 0, mostTokens: 0, admitted: [] };

  function bulletinOf() {
    let lastDueMs = 0;
    const own = {
      isLive: true,
      get otherCount() {
        return members.length - 1;
      },
      listen(_, onMessage) {
        own.hear = onMessage;
      },
      post(_, text) {
        const delayMs = delaysMs[world.postCount++ % delaysMs.length];
        lastDueMs = Math.max(lastDueMs + 0.01, clock.nowMs() + delayMs);
        for (const other of members.filter((each) => each !== own && each.isLive && own.isLive)) {
          clock.after(lastDueMs - clock.nowMs(), () => other.hear?.(text));
        }
      },
    };
    members.push(own);
    return own;
  }

  world.gateway = (server = "server") => {
    const [rooms, bulletin] = [new ContextRooms(clock), bulletinOf()];
    rooms.shareOver(bulletin);
    const room = rooms.enter(server, {});
    room.capacityTokens = CAPACITY;
    async function send(name, tokens, durationMs, isOwn = false) {
      const need = { promptTokens: tokens, maxOutputTokens: 0, path: isOwn ? undefined : [name] };
      const taken = await room.take(need, new AbortController().signal);
      world.admitted.push(name);
      world.heldTokens += tokens;
      world.mostTokens = Math.max(world.mostTokens, world.heldTokens);
      await new Promise((resolve) => clock.after(durationMs, resolve));
      world.heldTokens -= tokens;
      taken.release(false);
    }
    return { rooms, room, bulletin, send };
  };
  return world;
}

test("gateways never overfill a context together, and every request gets in", SLOW, async () => {
  const request = fc.record({
    gateway: fc.nat(2),
    atMs: fc.nat(40),
    tokens: fc.integer({ min: 1, max: CAPACITY - 1 }),
    durationMs: fc.nat(30),
    isOwn: fc.boolean(),
  });
  const requests = fc.array(request, { minLength: 6, maxLength: 16 });
  const delays = fc.array(fc.nat(9), { minLength: 1 });
  const property = fc.asyncProperty(requests, delays, async (sent, delaysMs) => {
    const world = worldOf(delaysMs);
    // Each starts with its first request, so some join while others are bidding.
    const gateways = [];
    for (const { gateway, atMs, tokens, durationMs, isOwn } of sent) {
      world.clock.after(atMs, () => {
        gateways[gateway] ??= world.gateway();
        void gateways[gateway].send("tenant", tokens, durationMs, isOwn);
      });
    }
    await world.clock.advanceUntil(() => world.admitted.length === sent.length, 10_000);
    expect(world.admitted).toHaveLength(sent.length);
    expect(world.mostTokens).toBeLessThanOrEqual(CAPACITY);
  });
  await fc.assert(property, { numRuns: 150, seed: 1 });
});

test("a gateway that is kept busy with small requests does not starve another's large one", async () => {
  const world = worldOf();
  const [busy, other] = [world.gateway(), world.gateway()];
  times(40, (index) => busy.send("small", 500, 100 + index));
  await world.clock.advance(50);
  void other.send("large", 2000, 10);
  await world.clock.advance(900);
  // Four were running, and the fifth had bid first.
  expect(world.admitted.indexOf("large")).toBe(5);
  expect(world.admitted.length).toBeGreaterThan(20);
});

test("a probe passes a reply on another gateway that may fill the context", async () => {
  const world = worldOf();
  const [first, second] = [world.gateway(), world.gateway()];
  void first.room.take({ promptTokens: 300, path: ["a"] }, new AbortController().signal);
  await world.clock.advance(50);
  void second.send("caller", 10, 1);
  void second.send("probe", 200, 1, true);
  void second.send("long probe", 1700, 1, true);
  await world.clock.advance(20_000);
  expect(world.admitted).toEqual(["probe"]);
});

test("a gateway that is alone neither waits nor posts for a request", async () => {
  const world = worldOf();
  const { send } = world.gateway();
  const { postCount } = world;
  times(3, () => send("a", 100, 0));
  await world.clock.advance(0);
  expect([world.admitted.length, world.postCount]).toEqual([3, postCount]);
});

test("a claim holds while its gateway lives, and runs out when that has died", async () => {
  const world = worldOf();
  const [dying, other] = [world.gateway(), world.gateway()];
  void dying.send("long", 2000, 60_000);
  await world.clock.advance(50);
  void other.send("waiting", 100, 1);
  await world.clock.advance(20_000);
  dying.bulletin.isLive = false;
  await world.clock.advance(4000);
  expect(world.admitted).toEqual(["long"]);
  await world.clock.advance(2000);
  expect(world.admitted).toEqual(["long", "waiting"]);
});

test("nobody waits for a gateway that has shut down", async () => {
  const world = worldOf();
  const [leaving, other] = [world.gateway(), world.gateway()];
  await world.clock.advance(50);
  leaving.rooms.close();
  void other.send("a", 2000, 1);
  await world.clock.advance(10);
  expect(world.admitted).toEqual(["a"]);
});

test("gateways on different servers do not count each other", async () => {
  const world = worldOf();
  for (const server of ["one", "two"]) void world.gateway(server).send(server, 2000, 60_000);
  await world.clock.advance(6000);
  expect(world.admitted).toEqual(["one", "two"]);
});
