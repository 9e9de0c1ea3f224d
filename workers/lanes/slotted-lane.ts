import { setImmediate } from "node:timers/promises";
import type { ModelRunner } from "../onnx/model-runner.ts";
import { Batcher } from "../serving/batcher.ts";
import type { Lane, SendText } from "../serving/lane.ts";
import { MemoryPlaces } from "../serving/memory-places.ts";
import { waitAtMost } from "../serving/wait-at-most.ts";
import { HeldText } from "./held-text.ts";
import type { SlotSize } from "./slot-size.ts";
import type { PausableText } from "./text-process.ts";

/** While steps wait too, tokenising and grammars get at most this much of a slot. */
const TEXT_SHARE = 0.5;
/** A timer may fire this late, so the lane stops waiting this long before its boundary. */
export const TIMER_SLACK_MS = 2;

/** A lane that works only in its slots, and whose output leaves only as one ends. */
export class SlottedLane implements Lane {
  readonly text: PausableText;
  readonly places: MemoryPlaces;
  readonly batcher: Batcher;
  overruns = 0;
  requestCount = 0;
  readonly #size: SlotSize;
  readonly #awaitingBoundary: (() => void)[] = [];
  #wasCutShort = false;
  #wake = (): void => {};

  constructor(runner: ModelRunner, text: PausableText, placeCount: number, size: SlotSize) {
    this.text = text;
    this.places = new MemoryPlaces(placeCount, () => performance.now());
    this.batcher = new Batcher(runner, () => this.#wake());
    this.#size = size;
    text.onChange = () => this.#wake();
  }

  /** Steps already wait for the text process, which cannot run beside them. */
  expect(): void {}

  async deliver<Result>(
    work: (send: SendText) => Promise<Result>,
    send: SendText = () => {},
  ): Promise<Result> {
    const held = new HeldText(send, () => this.#nextBoundary());
    this.requestCount++;
    try {
      return await work((text, counts) => held.add(text, counts));
    } finally {
      await held.end().finally(() => this.requestCount--);
    }
  }

  /**
   * Works through one slot. Steps are counted by their estimates, not by the clock, so how much a slot
   * yields does not depend on how busy the machine is. The clock ends it early only in an overrun.
   */
  async work(endMs: number): Promise<void> {
    const { costs, budgetMs } = this.#size;
    let roomMs = budgetMs;
    let textRoomMs = TEXT_SHARE * budgetMs;
    let isBehind = false;
    for (;;) {
      const leftMs = endMs - performance.now();
      if (this.batcher.hasWork && !(this.text.isBusy && textRoomMs > 0)) {
        isBehind = leftMs < roomMs;
        const estimateMs = await this.batcher.step({ costs, roomMs: Math.min(roomMs, leftMs) });
        if (estimateMs === undefined) break;
        roomMs -= estimateMs;
      } else if (leftMs > TIMER_SLACK_MS) {
        const limitMs = this.batcher.hasWork ? textRoomMs : leftMs;
        const wasBusy = this.text.isBusy;
        const waitedMs = await this.#runText(Math.min(limitMs, leftMs - TIMER_SLACK_MS));
        roomMs -= waitedMs;
        if (wasBusy) textRoomMs -= waitedMs;
      } else break;
      // Lets replies pass their tokens on, and ask for the next.
      await setImmediate();
    }
    this.#wasCutShort = isBehind && this.batcher.hasWork;
  }

  /** The slot has ended, `lateMs` after it should have. */
  release(lateMs: number): void {
    if (this.#wasCutShort || (lateMs > TIMER_SLACK_MS && this.requestCount > 0)) this.overruns++;
    for (const resume of this.#awaitingBoundary.splice(0)) resume();
  }

  #nextBoundary(): Promise<void> {
    return new Promise((resolve) => this.#awaitingBoundary.push(resolve));
  }

  /** Lets the text process run until something changes, and says how long that took. */
  async #runText(limitMs: number): Promise<number> {
    const startedMs = performance.now();
    const change = new Promise<void>((resolve) => {
      this.#wake = resolve;
    });
    this.text.allow(true);
    await waitAtMost(limitMs, change);
    this.text.allow(false);
    return performance.now() - startedMs;
  }
}
