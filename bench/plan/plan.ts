import { BEAT_MS, DEFAULT_HEADROOM, SLACK_MS } from "../../proto/config/padding.ts";
import { type Design, designsNamed } from "../design.ts";
import {
  type Choice,
  type ChoiceFlags,
  type ChoiceName,
  choicesOf,
  fleetFor,
  type IsolatedScope,
  scopeOf,
} from "./choices.ts";
import { basesOf, type Figures, figuresOf } from "./figures.ts";
import { type Bottleneck, type Fleet, FleetSolver, isCacheSized } from "./fleet.ts";
import type { Engine } from "./hardware.ts";
import { type Hardware, partOfReplica } from "./hardware.ts";
import { type HelmValues, helmValuesOf } from "./helm-values.ts";
import type { Opening } from "./logs/log.ts";
import { type OwnedFleet, ownedFleetOf } from "./owned-fleet.ts";
import { pluginRefusalOf } from "./plugin-support.ts";
import { type Range, rangeOf, type Sensitivity, sensitivitiesOf } from "./sensitivity.ts";
import { type Basis, type CurvePoint, type Traffic, weakest } from "./traffic/traffic.ts";

export interface DesignPlan extends Figures {
  readonly name: string;
  readonly basis: ReturnType<typeof basesOf>;
  readonly curve: readonly CurvePoint[];
}

export interface ChoicePlan extends Figures {
  readonly name: ChoiceName;
  readonly design: string;
}

/** The `--json` output. */
export interface Plan {
  readonly schemaVersion: 1;
  readonly workload: string;
  /** Of one copy. */
  readonly kvBytesPerToken: number | null;
  /** With windowed layers left out. */
  readonly kvBytesPerTokenLow: number | null;
  /** Over a replica's GPUs, with tensor parallelism's copies. */
  readonly kvBytesPerTokenOnReplica: number | null;
  readonly stateBytesPerRequest: number | null;
  readonly blockTokens: number;
  readonly peakRequestsPerSecond: number | null;
  /** Over the mean rate. */
  readonly peakFactor: number | null;
  /** What `replicasAtPeak` and the saturation rate take into account. */
  readonly sizedFor: readonly Bottleneck[];
  readonly isCacheUnlimited: boolean;
  /** What `auto` padding adds to the mean first token, over `shared`. */
  readonly paddingAddedMs: number;
  readonly paddingBasis: Basis;
  /** Whom the choices isolate. Null for a log that names no one. */
  readonly scope: IsolatedScope | null;
  /** The cheapest choice that does so, or the simplest of those that cost the same. */
  readonly recommended: ChoiceName | null;
  readonly choices: readonly ChoicePlan[];
  readonly engine: Engine;
  /** Why the plugin is not among the choices, if the engine or the model is the reason. */
  readonly pluginRefusal: string | null;
  /** For the plugin's choice. */
  readonly helmValues: HelmValues | null;
  readonly sensitivities: readonly Sensitivity[];
  /** The answer's GPUs, over all of those. */
  readonly gpusRange: Range | null;
  readonly ownedFleet: OwnedFleet | null;
  readonly designs: readonly DesignPlan[];
  readonly openings: readonly Opening[];
  readonly assumptions: readonly string[];
}

export function planOf(
  traffic: Traffic,
  hardware: Hardware,
  flags: ChoiceFlags,
  openings: readonly Opening[] = [],
): Plan {
  const { kv, kvOnReplica } = hardware;
  const scope = scopeOf(traffic, flags);
  const designs = designPlansOf(traffic, hardware);
  const priced = pricedChoicesOf(traffic, hardware, flags);
  const choices = priced.map(({ choice, figures }) => ({
    name: choice.name,
    design: choice.design.name,
    ...figures,
  }));
  const shared = priced[0]?.choice;
  const best = cheapest(priced, scope);
  const answer = choices.find(({ name }) => name === (best?.name ?? "shared"));
  const chooseFor = (reading: Traffic): Choice | undefined =>
    cheapest(pricedChoicesOf(reading, hardware, { ...flags, scope, lanes: false }), scope);
  const sensitivities =
    shared && traffic.peakRequestsPerSecond
      ? sensitivitiesOf({ chosen: best ?? shared, shared, chooseFor }, traffic, hardware)
      : [];
  const range = answer?.gpus
    ? rangeOf([answer.gpus, ...sensitivities.flatMap(({ gpus }) => gpus)])
    : undefined;
  const givenTokens = traffic.givenCaches?.capacityTokens ?? Number.POSITIVE_INFINITY;
  return {
    schemaVersion: 1,
    workload: traffic.description,
    kvBytesPerToken: kv?.bytesPerToken ?? null,
    kvBytesPerTokenLow: kv?.lowBytesPerToken ?? null,
    kvBytesPerTokenOnReplica: kvOnReplica?.bytesPerToken ?? null,
    stateBytesPerRequest: kvOnReplica?.stateBytesPerRequest ?? null,
    blockTokens: traffic.blockTokens,
    peakRequestsPerSecond: traffic.peakRequestsPerSecond ?? null,
    peakFactor: traffic.peakFactor ?? null,
    sizedFor: sizedFor(traffic, hardware),
    isCacheUnlimited: !isCacheSized(traffic, hardware) && !Number.isFinite(givenTokens),
    ...paddingOf(traffic, hardware, designs),
    scope: scope ?? null,
    recommended: best?.name ?? null,
    choices,
    engine: hardware.engine,
    pluginRefusal: pluginRefusalOf(hardware) ?? null,
    helmValues: helmValuesOf(choices, hardware, flags) ?? null,
    sensitivities,
    gpusRange: range ?? null,
    ownedFleet: flags.fleetGpus
      ? ownedFleetOf(flags.fleetGpus, hardware.gpusPerReplica, { answer, range, choices })
      : null,
    designs,
    openings,
    assumptions: [...traffic.warnings, ...traffic.assumptions, ...hardware.warnings],
  };
}

function designPlansOf(traffic: Traffic, hardware: Hardware): DesignPlan[] {
  return traffic.designs.map((design) => {
    const reuse = traffic.reuseUnder(design);
    const solver = new FleetSolver(traffic, hardware, { design });
    const fleet = design.isPadded ? paddedFleet(solver, traffic, hardware) : solver.smallest();
    return {
      name: design.name,
      ...figuresOf(fleet, traffic, hardware),
      basis: basesOf(reuse.basis, traffic, hardware),
      curve: reuse.curve(),
    };
  });
}

/** Padded replies leave as if nothing were cached, so their hits save prefill and no replica. */
function paddedFleet(solver: FleetSolver, traffic: Traffic, hardware: Hardware): Fleet {
  const [design] = designsNamed(["none"]) as [Design];
  const modelled = partOfReplica(hardware, 1, 1 / DEFAULT_HEADROOM);
  const misses = new FleetSolver(traffic, modelled, { design }).smallest();
  const { replicas, neededReplicas, bottleneck, busySeconds } = misses;
  return { ...solver.of(replicas), neededReplicas, bottleneck, busySeconds };
}

interface Priced {
  readonly choice: Choice;
  readonly figures: Figures;
}

function pricedChoicesOf(traffic: Traffic, hardware: Hardware, flags: ChoiceFlags): Priced[] {
  return choicesOf(traffic, flags, hardware).map((choice) => ({
    choice,
    figures: figuresOf(fleetFor(choice, traffic, hardware), traffic, hardware),
  }));
}

function cheapest(
  choices: readonly Priced[],
  scope: IsolatedScope | undefined,
): Choice | undefined {
  const costOf = ({ monthlyCost, gpus, replicaHours }: Figures): number =>
    monthlyCost ?? gpus ?? replicaHours;
  return choices
    .filter(({ choice }) => choice.design.scope === scope && choice.name !== "lanes")
    .sort((left, right) => costOf(left.figures) - costOf(right.figures))[0]?.choice;
}

function sizedFor(traffic: Traffic, hardware: Hardware): Bottleneck[] {
  const limits: Bottleneck[] = ["prefill"];
  if (traffic.outputTokensPerRequest !== undefined && hardware.decode) limits.push("decode");
  if (isCacheSized(traffic, hardware)) limits.push("memory");
  return limits;
}

function paddingOf(
  traffic: Traffic,
  { prefill }: Hardware,
  designs: readonly DesignPlan[],
): Pick<Plan, "paddingAddedMs" | "paddingBasis"> {
  const shared = designs.find(({ name }) => name === "shared");
  const msOf = (tokens: number): number =>
    (1000 * tokens) / traffic.requests / prefill.tokensPerSecond;
  const deadlineMs = DEFAULT_HEADROOM * msOf(traffic.promptTokens) + SLACK_MS;
  return {
    paddingAddedMs: deadlineMs + BEAT_MS / 2 - msOf(shared?.prefillTokens ?? 0),
    paddingBasis: weakest(shared?.basis.blockHitRatio ?? "assumed", prefill.basis),
  };
}
