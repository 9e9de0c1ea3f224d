// The engine and the client are doubles, so that each token and each wait comes when the test says.

import { expect, test, vi } from "vitest";
import { limitsSchema } from "../../proto/config/limits.ts";
import { ManualClock } from "../../testing/manual-clock.ts";
import { Cancellation } from "../core/cancellation.ts";
import { GatewayError } from "../core/errors.ts";
import { EventQueue } from "../engines/http/wire/reply/event-queue.ts";
import { Attempt } from "../fleet/attempt.ts";
import { UsageMeter } from "../limits/usage-meter.ts";
import { sendStream } from "./delivery.ts";

const STALL_MS = 1000;

/** A stream whose first token, `a`, has left. */
async function openStream(onFrames = () => undefined) {
  const [clock, meter, onFailure, sent] = [new ManualClock(), new UsageMeter(1), vi.fn(), []];
  const limits = limitsSchema.parse({ stallTimeoutMs: STALL_MS });
  const queue = new EventQueue({ pull() {}, cancel() {} });
  const generate = async (_job, signal) => {
    signal.addEventListener("abort", () => queue.fail(signal.reason));
    return { events: queue };
  };
  const sender = { signal: new Cancellation(), meter, onSharing() {} };
  const attempt = new Attempt({ sender, limits, clock, onEnd() {}, onFailure });
  const say = (...texts) => {
    for (const text of texts) queue.push({ kind: "text", text });
  };
  say("a");
  await attempt.begin({ name: "r", generate }, {});

  const stream = (frames) => sent.push(frames) && onFrames(frames);
  const renderer = { frames: ({ text = "finish" }) => text };
  const exchange = { note() {}, reply: { stream, end() {} } };
  const ended = sendStream(attempt, { api: {}, renderer }, exchange, { clock }).catch((e) => e);
  await clock.advance(0);
  return { clock, meter, onFailure, queue, say, sent, ended };
}

test("each token leaves as it comes, is metered, and puts off the stall", async () => {
  const { clock, meter, say, sent, ended } = await openStream();
  for (const text of "bcd") {
    await clock.advance(STALL_MS - 1);
    say(text);
    expect(sent.at(-1)).toBe(text);
  }
  await clock.advance(STALL_MS);
  expect(await ended).toMatchObject({ code: "engine_timeout" });
  expect(meter.latest.received.outputEvents).toBe(4);
});

test("a client that is behind gets nothing more, and the engine is not blamed for the wait", async () => {
  let catchUp;
  const behind = new Promise((resolve) => {
    catchUp = resolve;
  });
  const { clock, queue, say, sent, ended } = await openStream((frames) =>
    frames === "b" ? behind : undefined,
  );
  say("b", "c", "d");
  await clock.advance(10 * STALL_MS);
  expect(sent).toEqual(["a", "b"]);
  catchUp();
  queue.push({ kind: "finish", reason: "stop" });
  expect(await ended).toBeUndefined();
  expect(sent).toEqual(["a", "b", "c", "d", "finish"]);
});

test("a burst leaves in order, over several turns", async () => {
  const { queue, say, sent, ended } = await openStream();
  const texts = Array.from({ length: 200 }, (_, index) => `${index}`);
  const sentInOneTurn = new Promise((resolve) => setImmediate(() => resolve(sent.length)));
  say(...texts);
  queue.push({ kind: "finish", reason: "stop" });
  await ended;
  expect(await sentInOneTurn).toBeLessThan(100);
  expect(sent).toEqual(["a", ...texts, "finish"]);
});

test("a failure to deliver ends the stream, and does not count against the replica", async () => {
  const failure = new GatewayError("engine_failed", "It cannot be rendered.");
  const { meter, onFailure, say, sent, ended } = await openStream((frames) => {
    if (frames === "b") throw failure;
  });
  say("b", "c");
  expect(await ended).toBe(failure);
  expect(sent).toEqual(["a", "b"]);
  expect(onFailure).not.toHaveBeenCalled();
  expect(meter.latest).toMatchObject({ hasFailed: false, received: { outputEvents: 2 } });
});
