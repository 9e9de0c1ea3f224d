import { expect, test } from "vitest";
import { limitsSchema } from "../../proto/config/limits.ts";
import { times } from "../../testing/load.ts";
import { ManualClock } from "../../testing/manual-clock.ts";
import { Cancellation } from "../core/cancellation.ts";
import { SeatQueue } from "./seat-queue.ts";

function setUp({ limits = {}, maxRunning = 256, hasOtherTenants = false } = {}) {
  const clock = new ManualClock();
  const fleet = { replicaCount: 1, hasSeat: true };
  const queue = new SeatQueue({
    limits: limitsSchema.parse(limits),
    clock,
    isDedicated: false,
    isPaced: false,
    capacity: () => ({
      replicaCount: fleet.replicaCount,
      maxRunningRequests: fleet.replicaCount * maxRunning,
      hasSeatFor: () => fleet.hasSeat,
    }),
  });
  const seated = [];
  const refusals = [];

  /** Callers are named by their tenants. Those in capitals send batch work. */
  function send(name, count = 1, signal = new Cancellation()) {
    const priority = name === name.toUpperCase() ? "batch" : "interactive";
    const tenant = name.toLowerCase();
    const neighbours = { hasOtherTenants, hasOtherUsers: false };
    const caller = { identity: { tenant }, principal: tenant, neighbours };
    times(count, () =>
      Promise.resolve(queue.tryTake(caller, priority) ?? queue.wait(caller, priority, signal)).then(
        (seat) => seated.push({ name, ...seat }),
        (error) => refusals.push(error),
      ),
    );
    return clock.advance(0);
  }

  /** Ends each request as it is seated, and gives the order. */
  async function serveAll() {
    for (const seat of seated) {
      seat.free();
      await clock.advance(0);
    }
    return seated.map(({ name }) => name).join("");
  }
  return { clock, fleet, send, seated, refusals, serveAll };
}

const ONE_SEAT = { limits: { maxRequestsPerReplica: 1 } };

test("interactive requests go first, and batch work still gets every eighth turn", async () => {
  const { send, serveAll } = setUp(ONE_SEAT);
  await send("B", 4);
  await send("a", 16);
  expect(await serveAll()).toBe("BaaaaaaaBaaaaaaaBaaB");
});

test.each([
  ["a", "b", "ab"],
  ["A", "B", "AB"],
])("a flood from %s does not keep %s waiting", async (flooder, other, order) => {
  const { send, serveAll, clock } = setUp(ONE_SEAT);
  await send(flooder, 4);
  await send(other, 2);
  await clock.advance(1);
  expect((await serveAll()).slice(0, 2)).toBe(order);
});

test("an engine is sent more only as it starts what it has, and a new replica takes its part", async () => {
  const { send, seated, fleet, clock } = setUp();
  await send("a", 200);
  expect(seated).toHaveLength(64);
  for (const seat of seated.slice(0, 10)) seat.noteFirstToken();
  await clock.advance(0);
  expect(seated).toHaveLength(74);
  fleet.replicaCount = 2;
  await clock.advance(100);
  expect(seated).toHaveLength(138);
});

test("a tenant whose requests never start leaves another its share", async () => {
  const { send, seated } = setUp({ hasOtherTenants: true });
  await send("a", 200);
  await send("b", 200);
  expect(seated.filter(({ name }) => name === "b")).toHaveLength(64);
});

test("when the last replica goes, nobody is left waiting for it", async () => {
  const { send, seated, fleet, clock } = setUp(ONE_SEAT);
  await send("a", 3);
  fleet.replicaCount = 0;
  await clock.advance(100);
  expect([seated.length, clock.pendingCount]).toEqual([3, 0]);
});

test("batch work leaves a quarter of an engine free", async () => {
  const { send, seated, clock } = setUp({ maxRunning: 8 });
  await send("B", 20);
  for (const seat of seated) {
    seat.noteFirstToken();
    await clock.advance(0);
  }
  await send("a");
  expect(seated.map(({ name }) => name).join("")).toBe("BBBBBBa");
});

test("beside an interactive request that never starts, batch work goes on, one prompt at a time", async () => {
  const { send, seated, clock } = setUp();
  await send("a");
  await send("B", 5);
  expect(seated).toHaveLength(1);
  await clock.advance(5000);
  expect(seated).toHaveLength(2);
  seated[1].noteFirstToken();
  await clock.advance(0);
  expect(seated).toHaveLength(3);
});

test("once an engine has been busy for long, interactive requests stop passing the batch work in it", async () => {
  const { send, seated, clock } = setUp();
  await send("B");
  await send("a");
  await clock.advance(10_000);
  await send("a");
  for (const seat of seated.slice(1)) seat.noteFirstToken();
  await send("a");
  expect(seated.map(({ yieldsInEngine }) => yieldsInEngine)).toEqual([true, false, true, false]);
});

test("batch work that has ended lowers no interactive request, and a lowered spell has no gaps", async () => {
  const { send, seated, clock } = setUp();
  await send("B");
  seated[0].free();
  await send("a");
  await clock.advance(10_000);
  await send("a");
  await send("B");
  await clock.advance(1100);
  await send("a");
  seated[3].free();
  await send("a");
  const yields = seated.map(({ yieldsInEngine }) => yieldsInEngine);
  expect(yields).toEqual([true, false, false, true, true, true]);
});

test("a URL that runs many requests at once may have more of them starting", async () => {
  const { send, seated } = setUp({ maxRunning: 1024 });
  await send("a", 300);
  expect(seated).toHaveLength(256);
});

test("every wait ends: at a hang-up, soon on stuck replicas, and at last for batch work", async () => {
  const { send, refusals, fleet, clock } = setUp();
  const signal = new Cancellation();
  fleet.hasSeat = false;
  await Promise.all([send("a", 1, signal), send("a"), send("B")]);
  signal.abort("hung up");
  await clock.advance(10_000);
  expect(refusals).toMatchObject(["hung up", { code: "overloaded", rule: "seats" }]);
  await clock.advance(290_000);
  expect([refusals.length, clock.pendingCount]).toEqual([3, 0]);
});
