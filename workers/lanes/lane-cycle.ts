import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { COMMON_LANE } from "../../proto/worker/settings.ts";
import type { Timetable } from "../serving/lane.ts";
import { DELIVERY_MS, JITTER_MS, type SlotSize } from "./slot-size.ts";
import { type SlottedLane, TIMER_SLACK_MS } from "./slotted-lane.ts";

const NEVER_SET = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));

/** Gives each lane a slot of the same length in turn, whether or not it has any work. */
export class LaneCycle implements Timetable {
  readonly lanes: readonly SlottedLane[];
  readonly #size: SlotSize;
  readonly #sleepUntil: (atMs: number) => Promise<void>;
  readonly #running: Promise<void>;
  #isCommonLaneOpen = false;
  #isStopping = false;

  constructor(lanes: readonly SlottedLane[], size: SlotSize, sleepUntil = sleepExactlyUntil) {
    this.lanes = lanes;
    this.#size = size;
    this.#sleepUntil = sleepUntil;
    this.#running = this.#run();
  }

  get slotMs(): number {
    return this.#size.slotMs;
  }

  get overruns(): number[] {
    return this.lanes.map((lane) => lane.overruns);
  }

  openCommonLane(): void {
    this.#isCommonLaneOpen = true;
  }

  async stop(): Promise<void> {
    this.#isStopping = true;
    await this.#running;
  }

  async #run(): Promise<void> {
    const { slotMs, budgetMs } = this.#size;
    let endMs = performance.now();
    for (let number = 0; !this.#isStopping; number = (number + 1) % this.lanes.length) {
      const lane = this.lanes[number];
      if (lane === undefined || !this.#hasSlot(number, lane)) continue;
      await sleep(DELIVERY_MS);
      // Boundaries move only when an overrun has left this lane less than its budget.
      endMs = Math.max(endMs + slotMs, performance.now() + budgetMs);
      await lane.work(endMs);
      const releaseMs = endMs + randomInt(1000 * JITTER_MS) / 1000;
      await this.#sleepUntil(releaseMs);
      lane.release(performance.now() - releaseMs);
    }
  }

  /** Until it is opened, the common lane has only the operator's public prompts to compute. */
  #hasSlot(number: number, lane: SlottedLane): boolean {
    return number !== COMMON_LANE || this.#isCommonLaneOpen || lane.requestCount > 0;
  }
}

/**
 * A timer counts whole milliseconds from whatever last woke the event loop, which may be another
 * tenant's request. So the last stretch blocks the thread, and ends by the clock alone.
 */
async function sleepExactlyUntil(atMs: number): Promise<void> {
  const coarseMs = atMs - TIMER_SLACK_MS - performance.now();
  if (coarseMs >= 1) await sleep(coarseMs);
  Atomics.wait(NEVER_SET, 0, 0, Math.max(0, atMs - performance.now()));
}
