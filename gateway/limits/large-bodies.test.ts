import { expect, test } from "vitest";
import { ManualClock } from "../../testing/manual-clock.ts";
import { nextTurn } from "../core/next-turn.ts";
import { ANY_NEIGHBOURS } from "../identity/caller.ts";
import { LargeBodies } from "./large-bodies.ts";

function setUp(neighbours = ANY_NEIGHBOURS) {
  const clock = new ManualClock();
  const bodies = new LargeBodies({ tenantShare: 0.5 }, clock);
  const parsed = [];
  async function send(tenant, principal, signal = new AbortController().signal) {
    await bodies.awaitTurn({ identity: { tenant }, principal, neighbours }, signal);
    parsed.push(principal);
  }
  return { clock, parsed, send };
}

test("a tenant rests three times as long as its large body took, and no other tenant waits", async () => {
  const { clock, parsed, send } = setUp();
  const hangUp = new AbortController();
  void send("acme", "alice");
  const abandoned = send("acme", "bob", hangUp.signal);
  void send("acme", "carol");
  await send("globex", "zoe");
  await clock.advance(100);
  await nextTurn().then(nextTurn);
  hangUp.abort(new Error("hung up"));
  await expect(abandoned).rejects.toThrow("hung up");

  await clock.advance(299);
  expect(parsed).toEqual(["alice", "zoe"]);
  await clock.advance(1);
  await expect.poll(() => parsed).toEqual(["alice", "zoe", "carol"]);
});

test("a tenant that is alone never waits", async () => {
  const { parsed, send } = setUp({ hasOtherTenants: false, hasOtherUsers: true });
  await Promise.all([send("acme", "alice"), send("acme", "bob")]);
  expect(parsed).toHaveLength(2);
});
