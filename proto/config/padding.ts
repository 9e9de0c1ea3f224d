import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";

const MAX_WAIT_MS = 3_600_000;
export const DEFAULT_HEADROOM = 1.5;
/** A deadline's room for jitter that does not grow with the work. */
export const SLACK_MS = 30;
/** Paced events leave on beats this far apart, so that many streams need few wake-ups. */
export const BEAT_MS = 20;
export const DEFAULT_OVERRUNS_PER_HOUR = 5;
export const MAX_OVERRUNS_PER_HOUR = 1000;

const milliseconds = z.number().min(0).max(MAX_WAIT_MS);
const headroom = z.number().min(1).max(100);

/** Deadlines follow the replica's queue. Without `auto`, the policy also gives a least wait. */
export type Padding = {
  readonly headroom: number;
  readonly tokenIntervalMs?: number;
  readonly overrunsPerHour?: number;
} & (
  | { readonly auto: true }
  | { readonly auto: false; readonly ttftMs: number; readonly perPromptTokenMs: number }
);

export const paddingSchema = z
  .strictObject({
    auto: z.boolean().default(false),
    headroom: headroom.default(DEFAULT_HEADROOM),
    ttftMs: milliseconds.optional(),
    perPromptTokenMs: milliseconds.optional(),
    tokenIntervalMs: milliseconds.positive().optional(),
    /** A caller who meets more reuses only its own text. */
    overrunsPerHour: z.int().min(0).max(MAX_OVERRUNS_PER_HOUR).optional(),
  })
  .refine(({ auto, ttftMs = 0, perPromptTokenMs = 0 }) => auto !== ttftMs + perPromptTokenMs > 0, {
    error: "expected either auto: true, or a deadline from ttftMs and perPromptTokenMs",
  })
  .transform(
    ({ auto, ttftMs = 0, perPromptTokenMs = 0, ...common }): Padding =>
      auto ? { auto, ...common } : { auto, ttftMs, perPromptTokenMs, ...common },
  );

/** The terms of lanes that the gateway keeps. Each bounds what one lane can do to another. */
export const lanePacingSchema = z.strictObject({
  /** Every reply waits as if each lane had just sent a prompt this long. */
  maxPromptTokens: positiveInt.default(8192),
  /** Of one lane, at once. Every stream is paced as if each lane ran this many. */
  maxRunningRequests: positiveInt.default(8),
  /** The part of the engine's time that is for prompts. The rest is for replies. */
  promptShare: z.number().min(0.01).max(0.99).default(0.5),
  headroom: headroom.default(1.25),
});

export type LanePacing = z.output<typeof lanePacingSchema>;
