import { formatNumber } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { addOutcome, describeOutcomes, type Outcomes } from "../overhead/reply-check.ts";
import { median, quantile } from "../stats/quantile.ts";
import type { Answer } from "./client.ts";
import { firstTokenTimesMs, openLoop, outcomesOf, type Visit } from "./traffic.ts";

export type Ask = () => Promise<Answer>;

export interface Condition {
  readonly name: string;
  readonly askAsNeighbour: Ask;
  /** The next turn starts once this resolves. */
  disturb(seconds: number): Promise<Outcomes>;
}

interface Schedule {
  readonly rounds: number;
  /** For each condition, over all rounds. */
  readonly seconds: number;
  readonly perSecond: number;
}

export interface ConditionResult {
  readonly name: string;
  readonly medianMs: number;
  readonly p99Ms: number;
  readonly p99OverAlone: number;
  readonly outcomes: Outcomes;
  readonly noisyOutcomes: Outcomes;
}

/** A neighbour's time to first token in conditions that take turns. In the first it is alone. */
export async function compare(
  conditions: readonly Condition[],
  { rounds, seconds, perSecond }: Schedule,
): Promise<ConditionResult[]> {
  const records = conditions.map((condition) => ({
    ...condition,
    visits: [] as Visit[],
    noisyOutcomes: {},
  }));
  // The rounds share out the phase's length. One more goes first, as a warm-up.
  const turnSeconds = seconds / rounds;
  for (let round = 0; round <= rounds; round++) {
    for (const record of records) {
      const [visits, noise] = await Promise.all([
        openLoop(perSecond, turnSeconds, record.askAsNeighbour),
        record.disturb(turnSeconds),
      ]);
      if (round === 0) continue;
      record.visits = record.visits.concat(visits);
      for (const [outcome, count] of Object.entries(noise))
        addOutcome(record.noisyOutcomes, outcome, count);
    }
  }

  const aloneP99Ms = quantile(firstTokenTimesMs(records[0]?.visits ?? []), 0.99);
  return records.map(({ name, visits, noisyOutcomes }) => {
    const timesMs = firstTokenTimesMs(visits);
    const p99Ms = quantile(timesMs, 0.99);
    return {
      name,
      medianMs: median(timesMs),
      p99Ms,
      p99OverAlone: p99Ms / aloneP99Ms,
      outcomes: outcomesOf(visits),
      noisyOutcomes,
    };
  });
}

export function formatComparison(results: readonly ConditionResult[]): string {
  return formatTable([
    ["Neighbour's first token", "Median ms", "p99 ms", "× alone", "Neighbour", "Noisy caller"],
    ...results.map((row) => [
      row.name,
      ...[row.medianMs, row.p99Ms, row.p99OverAlone].map(formatNumber),
      ...[row.outcomes, row.noisyOutcomes].map(describeOutcomes),
    ]),
  ]);
}
