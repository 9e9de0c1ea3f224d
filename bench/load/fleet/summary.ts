import { formatNumber, formatPercent } from "../../../proto/report/numbers.ts";
import { formatTable } from "../../../proto/report/table.ts";
import { describeOutcomes, OK, type Outcomes } from "../../overhead/reply-check.ts";
import { median, quantile } from "../../stats/quantile.ts";
import { hasOtherThan } from "../client.ts";
import type { Finding } from "../scenario.ts";
import { firstTokenTimesMs, outcomesOf } from "../traffic.ts";
import type { FleetVisit } from "./callers.ts";
import { PICKER } from "./contenders.ts";

/** About a tenth of the best 99th percentile that the modelled replicas allow. */
const STARVED_LAG_MS = 50;

export interface Result {
  readonly name: string;
  /** Those of the warm-up too. */
  readonly visits: readonly FleetVisit[];
  readonly hitRatio: number;
}

export interface Conditions {
  /** The measured window. */
  readonly startMs: number;
  readonly endMs: number;
  /** Of the process that holds the replicas and the callers. */
  readonly p99LagMs: number;
  /** What came of asking the picker. Unless it has `picked`, the gateway routes by itself. */
  readonly picks: Outcomes;
}

export function findingOf(results: readonly Result[], conditions: Conditions): Finding {
  const { startMs, endMs, p99LagMs, picks } = conditions;
  const routings = results.map(({ name, visits, hitRatio }) => {
    const timesMs = firstTokenTimesMs(visits.filter(({ dueAtMs }) => dueAtMs >= startMs));
    const agentTurns = visits.filter(
      ({ kind, outcome, endedAtMs }) =>
        kind === "agent" && outcome === OK && endedAtMs >= startMs && endedAtMs < endMs,
    );
    return {
      name,
      hitRatio,
      medianFirstTokenMs: median(timesMs),
      p99FirstTokenMs: quantile(timesMs, 0.99),
      agentTurnsPerSecond: (1000 * agentTurns.length) / (endMs - startMs),
      timedCount: timesMs.length,
      outcomes: outcomesOf(visits),
    };
  });
  const table = formatTable([
    ["Routing", "Hits", "First token ms", "p99 ms", "Agent turns/s", "Timed", "Outcomes"],
    ...routings.map((row) => [
      row.name,
      formatPercent(row.hitRatio),
      formatNumber(row.medianFirstTokenMs),
      formatNumber(row.p99FirstTokenMs),
      formatNumber(row.agentTurnsPerSecond),
      String(row.timedCount),
      describeOutcomes(row.outcomes),
    ]),
  ]);

  const lines = [table];
  const [own] = routings;
  const picker = routings.find(({ name }) => name === PICKER);
  const p99OverPicker = own && picker && own.p99FirstTokenMs / picker.p99FirstTokenMs;
  if (p99OverPicker !== undefined) {
    lines.push(`kvfence's p99 is ${formatNumber(p99OverPicker)} times the picker's.`);
    lines.push(`The picker's answers: ${describeOutcomes(picks)}.`);
  }
  const isStarved = p99LagMs > STARVED_LAG_MS;
  lines.push(`The event loop's p99 lag was ${formatNumber(p99LagMs)} ms.`);
  if (isStarved) lines.push("The run was starved of CPU, so distrust its times.");

  return {
    figures: { routings, p99OverPicker, picks, p99LagMs, isStarved },
    summary: lines.join("\n"),
    hasFailures:
      hasOtherThan(picks, ["picked"]) || routings.some(({ outcomes }) => hasOtherThan(outcomes)),
  };
}
