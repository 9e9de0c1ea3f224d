// A padded reply on a manual clock, where the time of each event can be checked exactly.
import { expect, test } from "vitest";
import { ManualClock } from "../../testing/manual-clock.ts";
import { Cancellation } from "../core/cancellation.ts";
import { sleep } from "../core/clock.ts";
import { UsageMeter } from "../limits/usage-meter.ts";
import { PaddedReply } from "./padded-reply.ts";
import { secureRandom } from "./random.ts";

const PADDING = { auto: false, ttftMs: 100, perPromptTokenMs: 0 };
const LIMITS = { firstTokenTimeoutMs: 1000, maxReplyBytes: 10_000 };
const JOB = { spec: { identity: { tenant: "acme" } } };

/** The engine's events come at `arrivalsMs`, and the last is its finish. */
function modelOf(clock, arrivalsMs) {
  async function* events() {
    for (const atMs of arrivalsMs) {
      await sleep(clock, atMs - clock.nowMs());
      yield atMs === arrivalsMs.at(-1) ? { kind: "finish" } : { kind: "text", text: "a" };
    }
  }
  const route = { promptLength: async () => 1, send: async () => events(), freeSeat() {} };
  return { route: () => route, calibration: { coldMs: () => 60 } };
}

/** When each event left, and when each wait before the first of them began. */
async function timesOf(arrivalsMs, phase) {
  const clock = new ManualClock();
  const [leftMs, waitsBeganMs] = [[], []];
  const sleepUntil = clock.sleepUntil.bind(clock);
  clock.sleepUntil = (...wait) => {
    if (leftMs.length === 0) waitsBeganMs.push(clock.nowMs());
    return sleepUntil(...wait);
  };
  const sender = {
    signal: new Cancellation(),
    permit: { holdUntil() {} },
    meter: new UsageMeter(1),
  };
  const context = { limits: LIMITS, clock, random: () => phase, onJob() {}, onOutcome() {} };
  const read = async () => {
    const reply = new PaddedReply(PADDING, sender, context);
    const events = await reply.generate(JOB, modelOf(clock, arrivalsMs));
    for await (const _event of events) leftMs.push(clock.nowMs());
  };
  await Promise.all([read(), clock.advance(1000)]);
  return { leftMs, waitsBeganMs };
}

test("a hit that decodes more slowly waits and leaves at the same times as a miss", async () => {
  const hit = await timesOf([5, 8, 17, 37], 0.25);
  expect(hit.leftMs).toEqual([105, 125, 125, 145]);
  expect(await timesOf([60, 61, 69, 88], 0.25)).toEqual(hit);
});

test("the phase moves the whole reply", async () => {
  expect((await timesOf([5, 8], 0.75)).leftMs).toEqual([115, 135]);
});

test("phases cover the whole beat, and no more", () => {
  const tenths = Array.from({ length: 2000 }, () => Math.floor(10 * secureRandom()));
  expect(new Set(tenths)).toEqual(new Set([0, 1, 2, 3, 4, 5, 6, 7, 8, 9]));
});
