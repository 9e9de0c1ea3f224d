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
    auto: z.boolean().default(false).describe("Takes deadlines from the model of the queue alone."),
    headroom: headroom
      .default(DEFAULT_HEADROOM)
      .describe("Multiplies measured times. A replica uses its policies' largest."),
    ttftMs: milliseconds
      .optional()
      .describe("In place of `auto`, a least wait for the first token."),
    perPromptTokenMs: milliseconds.optional().describe("Adds to that wait for each prompt token."),
    tokenIntervalMs: milliseconds.positive().optional().describe("The least time between events."),
    overrunsPerHour: z
      .int()
      .min(0)
      .max(MAX_OVERRUNS_PER_HOUR)
      .optional()
      .describe("After this many (5 by default), a caller reuses only its own text."),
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
  maxPromptTokens: positiveInt
    .default(8192)
    .describe("Longer prompts get 400. Every first token waits as if each lane had sent one."),
  maxRunningRequests: positiveInt
    .default(8)
    .describe(
      "For each lane, lowered to fit the engine. Streams are paced as if all ran this many.",
    ),
  promptShare: z
    .number()
    .min(0.01)
    .max(0.99)
    .default(0.5)
    .describe("The part of the engine's time that is for prompts. Match it to your traffic."),
  headroom: headroom.default(1.25).describe("Multiplies measured times."),
});

export type LanePacing = z.output<typeof lanePacingSchema>;
