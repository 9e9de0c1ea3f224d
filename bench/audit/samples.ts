import { z } from "zod";

export const SAMPLES_FORMAT = "kvfence-audit-samples";
export const SAMPLES_VERSION = 1;

export const EXPERIMENTS = ["eviction-remove", "eviction-reveal", "contention", "prefix"] as const;

const count = z.int().positive();

/** Two arms that should look the same, or for the control, should not. */
const comparisonSchema = z.object({
  kind: z.enum(["boundary", "control", ...EXPERIMENTS]),
  /** The probe key's name. */
  boundary: z.string(),
  /** For `prefix`: how much of the secret the hit arm has right. */
  sharedTokens: count.optional(),
  trialsPerArm: count,
  margin: z.number().positive().max(0.5),
});

/** The first line of a samples file. It holds no key and no prompt. */
export const headerSchema = z.object({
  format: z.literal(SAMPLES_FORMAT),
  version: z.literal(SAMPLES_VERSION),
  url: z.string().optional(),
  model: z.string().optional(),
  startedAt: z.string().optional(),
  seed: z.int().optional(),
  promptTokens: count.optional(),
  floodTokens: count.optional(),
  hasPublicPrompt: z.boolean().optional(),
  isStreamed: z.boolean().optional(),
  replicas: count,
  expectsPadding: z.boolean(),
  /** Only if one was asked for. */
  alpha: z.number().positive().max(1).optional(),
  /** The unit of its observed times. */
  timeUnit: z.enum(["ms", "s"]),
  comparisons: z.array(comparisonSchema).min(1),
});

const valuesSchema = z.record(z.string(), z.number());

/** Every later line. In the `hit` arm, what the probe is trying to detect has happened. */
export const trialSchema = z.object({
  /** An index into the header's comparisons. */
  comparison: z.int().nonnegative(),
  arm: z.enum(["hit", "miss"]),
  values: valuesSchema.optional(),
  /** In place of values: why the trial failed. */
  failure: z.string().optional(),
  /** In a control trial with several replicas: each of the victim's varied requests. */
  spread: z.array(valuesSchema).optional(),
  /** How many times the server answered 429 and was waited for. */
  throttled: count.optional(),
});

export type Comparison = z.output<typeof comparisonSchema>;
export type Header = z.output<typeof headerSchema>;
export type Trial = z.output<typeof trialSchema>;
export type Arm = Trial["arm"];
export type Values = z.output<typeof valuesSchema>;

export interface Samples {
  readonly header: Header;
  readonly trials: readonly Trial[];
}
