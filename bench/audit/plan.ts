import type { ApiName } from "../client-apis.ts";
import type { ExtraBody } from "../extra-body.ts";
import type { Comparison } from "./samples.ts";
import type { SecretPlace } from "./secret-places.ts";

export const DEFAULT_TRIALS = 500;
export const DEFAULT_PROMPT_TOKENS = 1000;
/** A pass with a wider margin is only a smoke test. */
export const DEFAULT_MARGIN = 0.1;
/** The chance that an audit accuses a server that has no leak. */
export const DEFAULT_ALPHA = 0.01;
/** At a looser level, a verdict of `leak` would mean little. */
export const MAX_ALPHA = 0.1;
export const DEFAULT_STREAM_TOKENS = 128;
export const DEFAULT_QUEUE_DEPTH = 8;

export const MIN_CONTROL_TRIALS = 15;
const MAX_CONTROL_TRIALS = 100;
/** The control is judged at `alpha` too, so needs this many more for each tenfold stricter level. */
const CONTROL_TRIALS_PER_DECADE = 5;
/** Varied requests leave the victim's prompt off a given replica at most this often. */
const MISSED_REPLICA_RATE = 0.02;

export const EXPERIMENT_NAMES = [
  "eviction",
  "contention",
  "prefix",
  "bystander",
  "order",
  "frames",
] as const;
export type ExperimentName = (typeof EXPERIMENT_NAMES)[number];

/** Whether each of an experiment's trials has one stream of `streamTokens`. */
export function usesStream(experiment: ExperimentName | Comparison["kind"]): boolean {
  return ["contention", "bystander", "frames"].includes(experiment);
}

export interface Sender {
  readonly name: string;
  readonly key: string;
  readonly body?: ExtraBody;
  readonly headers?: Readonly<Record<string, string>>;
  /** Who the config says that its key is. */
  readonly holder?: string;
}

export interface AuditSettings {
  readonly url: string;
  readonly model: string;
  readonly api: ApiName;
  readonly secretIn: SecretPlace;
  readonly victim: Sender;
  readonly probes: readonly Sender[];
  readonly samples: number;
  readonly margin: number;
  readonly alpha?: number;
  readonly stopsEarly: boolean;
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
  readonly streamTokens: number;
  readonly queueDepth: number;
  readonly extraBody: ExtraBody;
  readonly config?: { readonly sha256: string; readonly untested: readonly string[] };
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

type Variant = Pick<Comparison, "kind" | "sharedTokens" | "question">;

export function comparisonsOf(settings: AuditSettings): Comparison[] {
  const { samples, margin, experimentSamples, experiments, victim } = settings;
  const variants = experiments.flatMap((name) => variantsOf(name, settings));
  const size = { trialsPerArm: experimentSamples, margin: marginFor(experimentSamples) };
  const controlOf = (trialsPerArm: number, isWaived: boolean): Omit<Comparison, "kind"> => ({
    boundary: victim.name,
    trialsPerArm: controlTrialCount(trialsPerArm, isWaived ? DEFAULT_ALPHA : settings.alpha),
    margin,
  });
  const ownControls = experiments.flatMap((kind): Comparison[] =>
    kind === "bystander" || kind === "order" || kind === "frames"
      ? [{ kind, isControl: true, ...controlOf(experimentSamples, false) }]
      : [],
  );
  const onTheWire: Comparison[] = experiments.includes("frames")
    ? [{ kind: "frames", boundary: "the network", ...size }]
    : [];
  return [
    { kind: "control", ...controlOf(samples, settings.expectsPadding) },
    ...settings.probes.flatMap(({ name: boundary }): Comparison[] => [
      { kind: "boundary", boundary, trialsPerArm: samples, margin },
      ...variants.map((variant) => ({ ...variant, boundary, ...size })),
    ]),
    ...onTheWire,
    ...ownControls,
  ];
}

/** What each probe does in an experiment. */
function variantsOf(kind: ExperimentName, { promptTokens }: AuditSettings): Variant[] {
  switch (kind) {
    case "eviction":
      return [{ kind: "eviction-remove" }, { kind: "eviction-reveal" }];
    case "prefix":
      return prefixLengths(promptTokens).map((sharedTokens) => ({ kind, sharedTokens }));
    case "bystander":
      return (["activity", "length", "hit"] as const).map((question) => ({ kind, question }));
    case "frames":
      return [];
    default:
      return [{ kind }];
  }
}

function controlTrialCount(trialsPerArm: number, alpha = DEFAULT_ALPHA): number {
  const decades = Math.max(0, Math.log10(DEFAULT_ALPHA / alpha));
  const least = MIN_CONTROL_TRIALS + Math.round(CONTROL_TRIALS_PER_DECADE * decades);
  return Math.min(MAX_CONTROL_TRIALS, Math.max(least, Math.ceil(trialsPerArm / 5)));
}

function prefixLengths(promptTokens: number): number[] {
  const lengths: number[] = [];
  for (let length = 2; length < promptTokens; length *= 4) lengths.push(length);
  return [...lengths, promptTokens];
}
