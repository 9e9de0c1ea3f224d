import { expect, test } from "vitest";
import { ManualClock } from "../../testing/manual-clock.ts";
import { nextTurn } from "../core/next-turn.ts";
import { ANY_NEIGHBOURS } from "../identity/caller.ts";
import { LargeBodies } from "./large-bodies.ts";

const callerOf = (tenant, principal, neighbours = ANY_NEIGHBOURS) => ({
  identity: { tenant },
  principal,
  neighbours,
});

async function severalTurns() {
  for (let turn = 0; turn < 10; turn++) await nextTurn();
}

/** Each step takes 100 ms. */
function setUp(neighbours) {
  const clock = new ManualClock();
  let busyMs = 0;
  const nowMs = () => clock.nowMs() + busyMs;
  const bodies = new LargeBodies({ tenantShare: 0.5 }, { nowMs, after: clock.after.bind(clock) });
  const parsed = [];
  async function send(tenant, principal, signal = new AbortController().signal) {
    await bodies.awaitTurn(callerOf(tenant, principal, neighbours), signal);
    busyMs += 100;
    parsed.push(principal);
  }
  return { clock, bodies, parsed, send };
}

test("a tenant rests three times as long as its step took, and no other tenant waits", async () => {
  const { clock, parsed, send } = setUp();
  const hangUp = new AbortController();
  void send("acme", "alice");
  const abandoned = send("acme", "bob", hangUp.signal);
  void send("acme", "carol");
  await send("globex", "zoe");
  hangUp.abort(new Error("hung up"));
  await expect(abandoned).rejects.toThrow("hung up");

  await severalTurns();
  await clock.advance(299);
  await severalTurns();
  expect(parsed).toEqual(["alice", "zoe"]);
  await clock.advance(1);
  await expect.poll(() => parsed).toEqual(["alice", "zoe", "carol"]);
});

test("a tenant that is alone never rests", async () => {
  const { parsed, send } = setUp({ hasOtherTenants: false, hasOtherUsers: true });
  await Promise.all([send("acme", "alice"), send("acme", "bob")]);
  expect(parsed).toHaveLength(2);
});

test("a tenant has one of the two threads at a time, and a crash or a hang-up gives way", async () => {
  const { bodies } = setUp();
  const crashes = new Map();
  const hangUp = new AbortController();
  const send = (tenant, user, signal = new AbortController().signal) =>
    bodies
      .parse(callerOf(tenant, user), signal, {
        onThread: () => new Promise((_, no) => crashes.set(user, no)),
      })
      .catch((error) => error);
  const first = send("acme", "alice");
  const abandoned = send("acme", "bob", hangUp.signal);
  void send("acme", "carol");
  void send("globex", "zoe");
  void send("initech", "yves");
  await severalTurns();
  expect([...crashes.keys()]).toEqual(["alice", "zoe"]);

  hangUp.abort("hung up");
  for (const crash of crashes.values()) crash("crashed");
  expect([await first, await abandoned]).toEqual(["crashed", "hung up"]);
  await severalTurns();
  expect([...crashes.keys()].sort()).toEqual(["alice", "carol", "yves", "zoe"]);
});

test("a tenant's next body stays bytes until its last is built, which holds no thread", async () => {
  const { bodies } = setUp();
  const building = new Map();
  const send = (tenant, user) =>
    bodies.parse(callerOf(tenant, user), new AbortController().signal, {
      onThread: async () => user,
      build: (parsed) => new Promise((finish) => building.set(parsed, finish)),
    });
  void send("acme", "alice");
  void send("acme", "bob");
  void send("globex", "zoe");
  void send("initech", "yves");
  await severalTurns();
  expect([...building.keys()]).toEqual(["alice", "zoe", "yves"]);

  building.get("alice")();
  await severalTurns();
  expect(building.has("bob")).toBe(true);
});
