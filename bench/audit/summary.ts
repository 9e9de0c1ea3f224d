import { formatChance, formatNumber } from "../report/numbers.ts";
import { printable } from "../report/output.ts";
import { formatTable } from "../report/table.ts";
import type { AuditResult, BoundaryResult } from "./analysis.ts";
import { caveatsOf, explain, HEADLINES, intervalOf, questionOf, trialCounts } from "./wording.ts";

/** The result for a terminal. */
export function summaryOf(result: AuditResult): string {
  const experiments = result.experiments.map((experiment) =>
    `${questionOf(experiment, result)} ${experiment.verdict.toUpperCase()} (±${experiment.margin}) ${experiment.reasons.join(" ")}`.trimEnd(),
  );
  const sections = [
    ...result.boundaries.map(boundarySummary),
    experiments.join("\n"),
    caveatsOf(result).join("\n"),
    HEADLINES[result.verdict],
  ];
  return printable(sections.filter((section) => section !== "").join("\n\n"));
}

function boundarySummary(boundary: BoundaryResult): string {
  const rows = boundary.observables.map((observable) => [
    observable.name,
    formatNumber(observable.hitMedian),
    formatNumber(observable.missMedian),
    observable.auc.toFixed(3),
    intervalOf(observable),
    formatChance(observable.ksPWithTies),
    observable.isLeak ? "leak" : "",
  ]);
  return [
    `${boundary.name}: ${boundary.verdict.toUpperCase()}. ${trialCounts(boundary)}.`,
    explain(boundary),
    "",
    formatTable([
      ["Observable", "Hit median", "Miss median", "AUC", "95% interval", "KS p"],
      ...rows,
    ]),
  ].join("\n");
}
