import { z } from "zod";

const MAX_WAIT_MS = 3_600_000;
export const DEFAULT_HEADROOM = 1.5;
/** An `auto` deadline's room for jitter that does not grow with the prompt. */
export const AUTO_SLACK_MS = 20;
/**
 * The beat of a stream that is not paced, and the most that a first event waits past its deadline.
 * A difference of 0.1 ms in an engine's pace moves an event to another beat in one reply of 200.
 */
export const BEAT_MS = 20;

const milliseconds = z.number().min(0).max(MAX_WAIT_MS);

/** A fixed deadline, or one that follows the measured time of a miss. */
export type Padding = { readonly tokenIntervalMs?: number } & (
  | { readonly auto: true; readonly headroom: number }
  | { readonly auto: false; readonly ttftMs: number; readonly perPromptTokenMs: number }
);

export const paddingSchema = z
  .strictObject({
    auto: z.boolean().default(false),
    headroom: z.number().min(1).max(100).optional(),
    ttftMs: milliseconds.optional(),
    perPromptTokenMs: milliseconds.optional(),
    tokenIntervalMs: milliseconds.positive().optional(),
  })
  .refine(({ auto, ttftMs = 0, perPromptTokenMs = 0 }) => auto !== ttftMs + perPromptTokenMs > 0, {
    error: "expected either auto: true, or a deadline from ttftMs and perPromptTokenMs",
  })
  .refine(({ auto, headroom }) => auto || headroom === undefined, {
    error: "headroom goes with auto: true",
    path: ["headroom"],
  })
  .transform(
    ({
      auto,
      headroom = DEFAULT_HEADROOM,
      ttftMs = 0,
      perPromptTokenMs = 0,
      tokenIntervalMs,
    }): Padding =>
      auto
        ? { auto, headroom, tokenIntervalMs }
        : { auto, ttftMs, perPromptTokenMs, tokenIntervalMs },
  );
