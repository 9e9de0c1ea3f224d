import { expect, test } from "vitest";
import { ManualClock } from "../../../testing/manual-clock.ts";
import { GatewayError, hungUp } from "../../core/errors.ts";
import { StatusError } from "../../engines/http/wire/client/engine-errors.ts";
import { ANY_NEIGHBOURS } from "../../identity/caller.ts";
import { failuresIn, Outcomes } from "./outcomes.ts";

const FAILED = new GatewayError("engine_failed", "It failed.");

function setUp() {
  const clock = new ManualClock();
  const liveness = { patienceMsFor: () => 6000 };
  const outcomes = new Outcomes(clock, liveness);
  function send(fields) {
    const caller = { identity: { tenant: "acme" }, principal: "alice", neighbours: ANY_NEIGHBOURS };
    const request = { caller, pendingBytes: 10, waitingSinceMs: clock.nowMs(), ...fields };
    outcomes.noteSent(request);
    return request;
  }
  return { clock, liveness, outcomes, send, count: () => failuresIn([outcomes.read()]).length };
}

test("a request counts as hung while it waits, and after its client has given up", async () => {
  const { clock, outcomes, send, count } = setUp();
  const [impatient, patient] = [send(), send()];
  await clock.advance(5000);
  outcomes.noteStopped(impatient, hungUp());
  expect(count()).toBe(0);
  await clock.advance(2000);
  expect(count()).toBe(1);
  outcomes.noteStopped(patient, hungUp());
  expect(count()).toBe(1);
});

test("waiting, and being turned away, count only once the engine serves nobody", async () => {
  const { clock, outcomes, send, count } = setUp();
  send();
  await clock.advance(7000);
  const streaming = send({ pendingBytes: 0 });
  outcomes.noteStopped(send(), new StatusError(503, ""));
  expect(count()).toBe(0);
  outcomes.noteServed(streaming);
  expect(count()).toBe(0);
  await clock.advance(7000);
  outcomes.noteStopped(send(), new StatusError(503, ""));
  expect(count()).toBe(2);
});

test("failures are bounded, and end with a recovery or five quiet minutes", async () => {
  const { clock, liveness, outcomes, send, count } = setUp();
  for (let index = 0; index < 100; index++) outcomes.noteStopped(send(), FAILED);
  expect(count()).toBe(32);
  await clock.advance(301_000);
  expect(count()).toBe(0);
  outcomes.noteStopped(send(), FAILED);
  expect(count()).toBe(1);
  await clock.advance(10);
  liveness.recoveredAtMs = clock.nowMs();
  expect(count()).toBe(0);
});

test("threads' failures add up, and a later reply on any of them ends those", () => {
  const thread = (workedAtMs, ...times) => ({
    workedAtMs,
    failures: times.map((atMs) => ({ atMs })),
  });
  expect(failuresIn([thread(1, 5, 9), thread(2, 7)])).toEqual([
    { atMs: 5 },
    { atMs: 7 },
    { atMs: 9 },
  ]);
  expect(failuresIn([thread(1, 5, 9), thread(8)])).toEqual([{ atMs: 9 }]);
});
