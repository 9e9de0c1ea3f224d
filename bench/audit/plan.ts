import type { Scope } from "../../kvcache/domain.ts";
import type { ApiName } from "../client-apis.ts";
import type { ExtraBody } from "../extra-body.ts";
import type { Comparison, Header } from "./samples.ts";
import type { SecretLocation } from "./secret-locations.ts";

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
export const DEFAULT_EXPERIMENT_TRIALS = 50;
/** By default, the heaviest load is this many secrets long, and no shorter than `MIN_LOAD_TOKENS`. */
export const LOAD_SECRETS = 4;
/** Padding has some fixed slack, which a few short secrets would not use up. */
export const MIN_LOAD_TOKENS = 2048;

export const MIN_CONTROL_TRIALS = 15;
const MAX_CONTROL_TRIALS = 100;
/** The control is judged at `alpha` too, so needs this many more for each tenfold stricter level. */
const CONTROL_TRIALS_PER_DECADE = 5;
/** Varied requests leave the victim's prompt off a given replica at most this often. */
const MISSED_REPLICA_RATE = 0.02;

/** A padded server cannot pass without these. */
export const PADDING_EXPERIMENTS = ["loaded", "content"] as const;
export type PaddingExperiment = (typeof PADDING_EXPERIMENTS)[number];

export function isPaddingExperiment(kind: string): kind is PaddingExperiment {
  return PADDING_EXPERIMENTS.some((name) => name === kind);
}

/** The chance of a false `leak` for one kind of comparison. Those that enter the verdict share it. */
export function alphaOf(header: Header, kind: Comparison["kind"]): number {
  const { alpha = DEFAULT_ALPHA, expectsPadding } = header;
  const isShared = expectsPadding && (kind === "boundary" || isPaddingExperiment(kind));
  return isShared ? alpha / (1 + PADDING_EXPERIMENTS.length) : alpha;
}

export const EXPERIMENT_NAMES = [
  "eviction",
  "contention",
  "prefix",
  "bystander",
  "order",
  "frames",
  ...PADDING_EXPERIMENTS,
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
  /** That of its policy, where a config gives it. */
  readonly scope?: Scope;
  /** Where its requests go, if not to the audit's own server. */
  readonly url?: string;
}

export interface AuditSettings {
  readonly url: string;
  readonly model: string;
  readonly certificateAuthority?: string;
  readonly api: ApiName;
  readonly secretIn: SecretLocation;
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
  /** Whole replies leave on a schedule of their own, some time after the engine ran them. */
  readonly expectsDelay?: boolean;
  readonly replicas: number;
  readonly experiments: readonly ExperimentName[];
  readonly experimentSamples?: number;
  readonly experimentMargin?: number;
  /** The most that `loaded` adds to one guess. */
  readonly loadTokens?: number;
  readonly loadUrl?: string;
  readonly loadKey?: string;
  readonly floodTokens: number;
  readonly streamTokens: number;
  readonly queueDepth: number;
  readonly extraBody: ExtraBody;
  readonly config?: {
    readonly sha256: string;
    readonly untested: readonly string[];
    readonly sharedPolicies: readonly string[];
  };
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

export function maxLoadTokensOf({ loadTokens, promptTokens }: AuditSettings): number {
  return loadTokens ?? Math.max(MIN_LOAD_TOKENS, LOAD_SECRETS * promptTokens);
}

type Variant = Pick<Comparison, "kind" | "sharedTokens" | "question">;

export function comparisonsOf(settings: AuditSettings): Comparison[] {
  const { samples, margin, experiments, victim, expectsPadding, expectsDelay } = settings;
  const { experimentSamples = DEFAULT_EXPERIMENT_TRIALS } = settings;
  const variants = experiments.flatMap((name) => variantsOf(name, settings));
  const size = {
    trialsPerArm: experimentSamples,
    margin: settings.experimentMargin ?? marginFor(experimentSamples),
  };
  const controlOf = (trialsPerArm: number, isWaived: boolean): Omit<Comparison, "kind"> => ({
    boundary: victim.name,
    trialsPerArm: controlTrialCount(trialsPerArm, isWaived ? DEFAULT_ALPHA : settings.alpha),
    margin,
  });
  const ownControls = experiments.flatMap((kind): Comparison[] => {
    if (kind !== "bystander" && kind !== "order" && kind !== "frames") return [];
    // A delayed stream is slow, and is not expected to feel anything.
    const isBrief = kind === "bystander" && expectsDelay === true;
    return [{ kind, isControl: true, ...controlOf(isBrief ? 0 : experimentSamples, isBrief) }];
  });
  // Where they enter the verdict, they are as large and as strict as the boundaries.
  const paddingSize = expectsPadding
    ? {
        trialsPerArm: settings.experimentSamples ?? samples,
        margin: settings.experimentMargin ?? margin,
      }
    : size;
  const onTheWire: Comparison[] = experiments.includes("frames")
    ? [{ kind: "frames", boundary: "the network", ...size }]
    : [];
  return [
    { kind: "control", ...controlOf(samples, expectsPadding) },
    ...settings.probes.flatMap(({ name: boundary }): Comparison[] => [
      { kind: "boundary", boundary, trialsPerArm: samples, margin },
      ...variants.map((variant) => ({ ...variant, boundary, ...size })),
    ]),
    ...onTheWire,
    ...ownControls,
    // Last, so that a resumption can add them to samples that lack them.
    ...paddingComparisonsOf(settings).map((one) => ({ ...one, ...paddingSize })),
  ];
}

function paddingComparisonsOf(
  settings: AuditSettings,
): Omit<Comparison, "trialsPerArm" | "margin">[] {
  const { experiments, probes, loadUrl, loadKey } = settings;
  return PADDING_EXPERIMENTS.filter((kind) => experiments.includes(kind)).flatMap((kind) =>
    probes.map(({ name, key }) => ({
      kind,
      boundary: name,
      ...(kind === "loaded" && { loadUrl, hasLoadKey: (loadKey ?? key) !== key }),
    })),
  );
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
    case "loaded":
    case "content":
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
