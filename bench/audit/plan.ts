import { seededRandom, shuffled } from "../../proto/support/seeded-random.ts";
import type { Arm, Comparison } from "./samples.ts";

export const DEFAULT_TRIALS = 500;
export const DEFAULT_PROMPT_TOKENS = 1000;
export const DEFAULT_MARGIN = 0.1;
/** The chance that an audit accuses a server that has no leak. */
export const DEFAULT_ALPHA = 0.01;
/** At a looser level, a verdict of `leak` would mean little. */
export const MAX_ALPHA = 0.1;

const MIN_CONTROL_TRIALS = 15;
const MAX_CONTROL_TRIALS = 100;
/** The control is judged at `alpha` too, so needs this many more for each tenfold stricter level. */
const CONTROL_TRIALS_PER_DECADE = 5;
/** Varied requests leave the victim's prompt off a given replica at most this often. */
const MISSED_REPLICA_RATE = 0.02;

export type ExperimentName = "eviction" | "contention" | "prefix";

export interface Sender {
  readonly name: string;
  readonly key: string;
}

export interface AuditSettings {
  readonly url: string;
  readonly model: string;
  readonly victim: Sender;
  readonly probes: readonly Sender[];
  readonly samples: number;
  readonly margin: number;
  readonly alpha?: number;
  readonly seed: number;
  readonly promptTokens: number;
  readonly outputTokens: number;
  readonly publicPrompt?: string;
  readonly isStreamed: boolean;
  readonly expectsPadding: boolean;
  readonly replicas: number;
  readonly experiments: readonly ExperimentName[];
  readonly experimentSamples: number;
  readonly floodTokens: number;
  readonly extraBody: Readonly<Record<string, unknown>>;
}

/** The margin that this many trials settle as surely as the default number settles the default. */
export function marginFor(trialsPerArm: number): number {
  return Math.min(
    0.45,
    Math.ceil(100 * DEFAULT_MARGIN * Math.sqrt(DEFAULT_TRIALS / trialsPerArm)) / 100,
  );
}

/** How many times the victim sends each secret, so that it is on whichever replica the probe meets. */
export function victimRequestCount(replicas: number): number {
  return replicas === 1 ? 1 : Math.ceil(Math.log(MISSED_REPLICA_RATE) / Math.log(1 - 1 / replicas));
}

export function floodRequestCount({ floodTokens, promptTokens }: AuditSettings): number {
  return Math.ceil(floodTokens / promptTokens);
}

export function comparisonsOf(settings: AuditSettings): Comparison[] {
  const { samples, margin, experimentSamples, experiments } = settings;
  const controlTrials = controlTrialCount(settings);
  const variants = experiments.flatMap((name): Pick<Comparison, "kind" | "sharedTokens">[] => {
    if (name === "eviction") return [{ kind: "eviction-remove" }, { kind: "eviction-reveal" }];
    if (name === "contention") return [{ kind: name }];
    return prefixLengths(settings.promptTokens).map((sharedTokens) => ({
      kind: name,
      sharedTokens,
    }));
  });
  const size = { trialsPerArm: experimentSamples, margin: marginFor(experimentSamples) };
  return [
    { kind: "control", boundary: settings.victim.name, trialsPerArm: controlTrials, margin },
    ...settings.probes.flatMap(({ name: boundary }): Comparison[] => [
      { kind: "boundary", boundary, trialsPerArm: samples, margin },
      ...variants.map((variant) => ({ ...variant, boundary, ...size })),
    ]),
  ];
}

function controlTrialCount({
  samples,
  alpha = DEFAULT_ALPHA,
  expectsPadding,
}: AuditSettings): number {
  // No verdict rests on a control that is waived.
  const decades = expectsPadding ? 0 : Math.max(0, Math.log10(DEFAULT_ALPHA / alpha));
  const least = MIN_CONTROL_TRIALS + Math.round(CONTROL_TRIALS_PER_DECADE * decades);
  return Math.min(MAX_CONTROL_TRIALS, Math.max(least, Math.ceil(samples / 5)));
}

function prefixLengths(promptTokens: number): number[] {
  const lengths: number[] = [];
  for (let length = 2; length < promptTokens; length *= 4) lengths.push(length);
  return [...lengths, promptTokens];
}

export interface Slot {
  readonly comparison: number;
  readonly arm: Arm;
}

/** All arms in random order, so that drift in the server falls on each alike. Experiments go last. */
export function scheduleOf(comparisons: readonly Comparison[], seed: number): Slot[] {
  const random = seededRandom(seed);
  const slots = comparisons.flatMap(({ kind, trialsPerArm }, comparison) =>
    Array.from({ length: 2 * trialsPerArm }, (_, index) => ({
      comparison,
      arm: index % 2 === 0 ? ("hit" as const) : ("miss" as const),
      isMain: kind === "boundary" || kind === "control",
    })),
  );
  return shuffled(slots, random)
    .sort((left, right) => Number(right.isMain) - Number(left.isMain))
    .map(({ comparison, arm }) => ({ comparison, arm }));
}

export interface Spend {
  readonly requests: number;
  readonly promptTokens: number;
  readonly outputTokens: number;
}

export const BYSTANDER_OUTPUT_TOKENS = 128;

/** What a run will send, short of retries after a 429. Public text is taken at 4 characters a token. */
export function spendOf(settings: AuditSettings): Spend {
  const victim = victimRequestCount(settings.replicas);
  const flood = floodRequestCount(settings);
  const perTrial: Record<Comparison["kind"], number> = {
    boundary: victim + 1,
    control: victim + 1,
    prefix: victim + 1,
    contention: victim + 3,
    "eviction-remove": victim + flood + 2,
    "eviction-reveal": victim + 2 * flood,
  };
  // Before the trials, two requests learn the tokenizer's rate and one tries each probe key.
  let requests = 2 + settings.probes.length;
  let bystanderTokens = 0;
  for (const { kind, trialsPerArm } of comparisonsOf(settings)) {
    requests += 2 * trialsPerArm * perTrial[kind];
    if (kind === "contention") bystanderTokens += 2 * trialsPerArm * BYSTANDER_OUTPUT_TOKENS;
  }
  const promptTokens = settings.promptTokens + Math.ceil((settings.publicPrompt?.length ?? 0) / 4);
  return {
    requests,
    promptTokens: requests * promptTokens,
    outputTokens: requests * settings.outputTokens + bystanderTokens,
  };
}
