import { z } from "zod";
import { SCOPES } from "../../proto/config/policies.ts";
import { API_NAMES } from "../client-apis.ts";
import { SECRET_LOCATIONS } from "./secret-locations.ts";

export const SAMPLES_FORMAT = "kvfence-audit-samples";
/**
 * Version 1 has no pairs, no record, and only trials after its first line. Version 2 has no `loaded`
 * or `content`, and no scopes.
 */
export const SAMPLES_VERSION = 3;

export const EXPERIMENTS = [
  "eviction-remove",
  "eviction-reveal",
  "contention",
  "prefix",
  "bystander",
  "order",
  "frames",
  "loaded",
  "content",
] as const;
export const BYSTANDER_QUESTIONS = ["activity", "length", "hit"] as const;

/** What two replies can be compared by. */
export const SIGNALS = ["logprobs", "seeded text", "greedy text", "vectors"] as const;

const count = z.int().positive();

/** Fresh prompts that are sent around a guess. */
const workSchema = z.object({
  /** Of all the prompts together. */
  tokens: count,
  prompts: count,
  placing: z.enum(["ahead", "behind"]),
});

/** Two arms that should look the same, or for the control, should not. */
const comparisonSchema = z.object({
  kind: z.enum(["boundary", "control", ...EXPERIMENTS]),
  /** The probe's name. */
  boundary: z.string(),
  /** For `prefix`: how much of the secret the hit arm has right. */
  sharedTokens: count.optional(),
  /** For `bystander`: what about the victim's request the arms differ in. */
  question: z.enum(BYSTANDER_QUESTIONS).optional(),
  /** For `loaded`: what its search chose. */
  load: workSchema.optional(),
  /** For `loaded`, if the load goes to another server than the guess. */
  loadUrl: z.string().optional(),
  /** For `loaded`, if the load has another key than the guess. */
  hasLoadKey: z.boolean().optional(),
  /** For `content`: the most telling thing that the server was found to give. */
  signal: z.enum(SIGNALS).optional(),
  /** An experiment's own control, whose arms should differ. */
  isControl: z.boolean().optional(),
  trialsPerArm: count,
  margin: z.number().positive().max(0.5),
});

/** Names only: a field's value may be a salt, and a header's a credential. */
const identitySchema = z.object({
  name: z.string(),
  /** Who the config says that its key is. */
  holder: z.string().optional(),
  bodyFields: z.array(z.string()),
  headers: z.array(z.string()),
  /** Which of its key, fields and headers are not the victim's. */
  differsIn: z.array(z.string()),
});

const recordSchema = z.object({
  kvfenceVersion: z.string(),
  nodeVersion: z.string(),
  /** What the server said of itself. */
  server: z.string().optional(),
  configSha256: z.string().optional(),
  identities: z.array(identitySchema),
  /** By sender: its policy's scope, or without a config, the `Kvfence-Scope` of its first reply. */
  scopes: z.record(z.string(), z.enum(SCOPES)).optional(),
  /** What the config promises and this audit left out. */
  untested: z.array(z.string()),
  /** The config's policies that keep no callers apart, if it has any. */
  sharedPolicies: z.array(z.string()).optional(),
});

/** One run's end. A resumed audit has several. */
const endingSchema = z.object({
  at: z.string(),
  seconds: z.number(),
  ownRequests: z.int(),
  /** That the server finished meanwhile, by its own metrics. */
  otherRequests: z.int().optional(),
  /** The share of the auditing machine's CPU time that was in use. */
  clientCpuShare: z.number(),
});

/** The first line of a samples file. It holds no key and no prompt. */
export const headerSchema = z.object({
  format: z.literal(SAMPLES_FORMAT),
  version: z.literal([1, 2, SAMPLES_VERSION]),
  url: z.string().optional(),
  model: z.string().optional(),
  startedAt: z.string().optional(),
  seed: z.int().optional(),
  promptTokens: count.optional(),
  outputTokens: count.optional(),
  /** Absent where the secret's location has a route of its own. */
  api: z.enum(API_NAMES).optional(),
  secretIn: z.enum(SECRET_LOCATIONS).optional(),
  streamTokens: count.optional(),
  queueDepth: count.optional(),
  floodTokens: count.optional(),
  hasPublicPrompt: z.boolean().optional(),
  isStreamed: z.boolean().optional(),
  replicas: count,
  expectsPadding: z.boolean(),
  /** Only if so. */
  expectsDelay: z.boolean().optional(),
  /** Only if one was asked for. */
  alpha: z.number().positive().max(1).optional(),
  /** The unit of its observed times. */
  timeUnit: z.enum(["ms", "s"]),
  record: recordSchema.optional(),
  comparisons: z.array(comparisonSchema).min(1),
});

/** A line that begins a later run, with the comparisons' new sizes. */
export const resumptionSchema = z.object({
  resumed: z.object({ at: z.string(), comparisons: z.array(comparisonSchema).min(1) }),
});

export const endingLineSchema = z.object({ ended: endingSchema });

const valuesSchema = z.record(z.string(), z.number());

/** Every other line. In the `hit` arm, what the probe is trying to detect has happened. */
export const trialSchema = z.object({
  /** An index into the header's comparisons. */
  comparison: z.int().nonnegative(),
  arm: z.enum(["hit", "miss"]),
  /** The same for two trials that ran close together, with a coin deciding which got which arm. */
  pair: z.int().nonnegative().optional(),
  values: valuesSchema.optional(),
  /** Where a stream was to run beside a request: whether it did. */
  overlapped: z.boolean().optional(),
  /** In place of values: why the trial failed. */
  failure: z.string().optional(),
  /** In a control trial with several replicas: each of the victim's varied requests. */
  spread: z.array(valuesSchema).optional(),
  /** How many times the server answered 429 and was waited for. */
  throttled: count.optional(),
  /** A reply to the victim or the probe named a narrower scope than its sender should have. */
  narrowed: z.boolean().optional(),
});

export type Comparison = z.output<typeof comparisonSchema>;
export type Work = z.output<typeof workSchema>;
export type Signal = (typeof SIGNALS)[number];
export type Header = z.output<typeof headerSchema>;
export type Identity = z.output<typeof identitySchema>;
export type Ending = z.output<typeof endingSchema>;
export type Trial = z.output<typeof trialSchema>;
export type Arm = Trial["arm"];
export type Values = z.output<typeof valuesSchema>;
export type Outcome = Pick<Trial, "values" | "overlapped" | "failure" | "spread">;

export type Line =
  Header | Trial | z.output<typeof resumptionSchema> | z.output<typeof endingLineSchema>;

export interface Resumption {
  readonly at: string;
  /** The number of its first pair. */
  readonly firstPair: number;
}

export function nextPairAfter(trials: readonly Trial[]): number {
  return 1 + trials.reduce((last, { pair = -1 }) => Math.max(last, pair), -1);
}

export interface Samples {
  /** With the comparisons of the latest run. */
  readonly header: Header;
  readonly trials: readonly Trial[];
  readonly resumptions?: readonly Resumption[];
  readonly endings?: readonly Ending[];
}
