import { seededRandom, shuffled } from "../../proto/support/seeded-random.ts";
import { isClearLeak } from "./judge.ts";
import { alphaOf, MIN_CONTROL_TRIALS } from "./plan.ts";
import { type Arm, type Comparison, nextPairAfter, type Samples, type Trial } from "./samples.ts";
import { pairsOf } from "./series.ts";

export interface PlannedTrial {
  readonly comparison: number;
  readonly arm: Arm;
  readonly pair: number;
}

/** A comparison is looked at again once it has grown by this much, so that looking stays cheap. */
const LOOK_GROWTH = 1.1;

/**
 * Two pairs are shuffled together. Were a pair always adjacent, a server that is slow on every other
 * trial would set its arms apart more often than the pooled test allows for.
 */
const BLOCK_TRIALS = 4;

export function trialsByComparison({ header, trials }: Samples): Trial[][] {
  const groups = header.comparisons.map((): Trial[] => []);
  for (const trial of trials) groups[trial.comparison]?.push(trial);
  return groups;
}

export function pairCountsOf(samples: Samples): number[] {
  return trialsByComparison(samples).map((trials) => pairsOf(trials).length);
}

/** Whether a comparison has shown its leak, or its control has passed, beyond doubt. */
export function isSettled(
  { header }: Samples,
  comparison: Comparison,
  trials: readonly Trial[],
): boolean {
  // The main control must show timing and counters apart, and the replicas that are reached.
  if (comparison.kind === "control") return false;
  const familySize = header.comparisons.filter(({ kind }) => kind === comparison.kind).length;
  return isClearLeak(trials, alphaOf(header, comparison.kind), familySize);
}

/** The trials that some samples still lack, in the order to run them. */
export class Schedule {
  readonly #samples: Samples;
  readonly #stopsEarly: boolean;
  readonly #trials: Trial[][];
  readonly #lookedAtCounts = new Map<number, number>();
  readonly #halfDone = new Set<Trial["pair"]>();
  /** Last first. */
  #planned: PlannedTrial[];

  constructor(samples: Samples, stopsEarly: boolean) {
    this.#samples = samples;
    this.#stopsEarly = stopsEarly;
    this.#trials = trialsByComparison(samples);
    this.#planned = plannedTrialsOf(samples).reverse();
    for (const index of this.#trials.keys()) this.#dropIfSettled(index);
  }

  get leftCount(): number {
    return this.#planned.length;
  }

  next(): PlannedTrial | undefined {
    return this.#planned.pop();
  }

  note(trial: Trial): void {
    this.#trials[trial.comparison]?.push(trial);
    // Stopping inside a block would leave half a pair.
    if (!this.#halfDone.delete(trial.pair)) this.#halfDone.add(trial.pair);
    if (this.#halfDone.size > 0) return;
    for (const index of this.#trials.keys()) this.#dropIfSettled(index);
  }

  #dropIfSettled(index: number): void {
    const comparison = this.#samples.header.comparisons[index];
    const trials = this.#trials[index] ?? [];
    const isDue = trials.length > LOOK_GROWTH * (this.#lookedAtCounts.get(index) ?? 0);
    if (!this.#stopsEarly || !isDue || comparison === undefined) return;
    this.#lookedAtCounts.set(index, trials.length);
    if (isSettled(this.#samples, comparison, trials))
      this.#planned = this.#planned.filter((trial) => trial.comparison !== index);
  }
}

/** A pair's trials are close in time, so that drift in the server falls on both. */
function plannedTrialsOf(samples: Samples): PlannedTrial[] {
  const { header, trials, resumptions = [] } = samples;
  const random = seededRandom(`${header.seed} ${resumptions.length}`);
  const donePairs = pairCountsOf(samples);
  const pairs = header.comparisons.flatMap((comparison, index) => {
    const doneCount = donePairs[index] ?? 0;
    return Array.from({ length: comparison.trialsPerArm - doneCount }, (_, pair) => ({
      comparison: index,
      stage: stageOf(comparison, doneCount + pair),
    }));
  });
  const firstPair = nextPairAfter(trials);
  const planned = shuffled(pairs, random)
    .sort((left, right) => left.stage - right.stage)
    .flatMap(({ comparison }, index) =>
      (["hit", "miss"] as const).map((arm) => ({ comparison, arm, pair: firstPair + index })),
    );
  return Array.from({ length: Math.ceil(planned.length / BLOCK_TRIALS) }, (_, block) =>
    shuffled(planned.slice(block * BLOCK_TRIALS, (block + 1) * BLOCK_TRIALS), random),
  ).flat();
}

/** Enough of the control comes first that a run which is cut short has one. Experiments go last. */
function stageOf({ kind }: Comparison, pair: number): number {
  if (kind === "control" && pair < MIN_CONTROL_TRIALS) return 0;
  return kind === "control" || kind === "boundary" ? 1 : 2;
}
