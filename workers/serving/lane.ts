import type { TextService } from "../text/text-service.ts";
import type { Batcher } from "./batcher.ts";
import type { MemoryPlaces } from "./memory-places.ts";

/** All that a request takes turns on. A worker without `lanes` has one for everyone. */
export interface Lane {
  readonly text: TextService;
  readonly places: MemoryPlaces;
  readonly batcher: Batcher;
  /** Says that a reply will want the next step too, once `mask` is worked out. */
  expect(mask: Promise<unknown>): void;
  /** Runs `work`, and lets its text and its outcome leave when the lane's output may. */
  deliver<Result>(work: (send: SendText) => Promise<Result>, send?: SendText): Promise<Result>;
}

/** A reply's counts until now. Only its first text comes with the prompt's length. */
export interface Counts {
  readonly promptTokens?: number;
  readonly cachedTokens: number;
  readonly outputTokens: number;
}

/** A reply takes no further step until the call resolves, so a slow reader pauses its own reply. */
export type SendText = (text: string, counts?: Counts) => Promise<void> | void;

/** Decides when each lane's steps run. */
export interface Timetable {
  /** By number. */
  readonly lanes: readonly Lane[];
  /** 0 without slots. */
  readonly slotMs: number;
  /** For each lane that has slots, how many its work has not fitted. */
  readonly overruns: readonly number[];
  /** From now on, callers without a lane of their own may come. */
  openCommonLane(): void;
  /** Only once every request has ended. */
  stop(): Promise<void>;
}
