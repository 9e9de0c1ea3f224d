import { formatChance, formatNumber } from "../../../proto/report/numbers.ts";
import { printable } from "../../../proto/report/printable.ts";
import { formatTable } from "../../../proto/report/table.ts";
import type { AuditResult, BoundaryResult } from "../analysis.ts";
import { boundaryGradeOf, gradeOf } from "./grade.ts";
import {
  caveatsOf,
  conclusionsOf,
  explain,
  explainExperiment,
  headlineOf,
  intervalOf,
  questionOf,
  sharingsOf,
  trialCounts,
} from "./wording.ts";

/** The result for a terminal. */
export function summaryOf(result: AuditResult, closing: string = headlineOf(result)): string {
  const experiments = result.experiments.map(
    (experiment) =>
      `${questionOf(experiment, result)} ${gradeOf(experiment).toUpperCase()}\n  ${explainExperiment(experiment)}`,
  );
  const sections = [
    ...result.boundaries.map((boundary) => boundarySummary(boundary, result)),
    experiments.join("\n"),
    [...sharingsOf(result), ...caveatsOf(result)].join("\n"),
    ["Not tested:", ...result.untested].join("\n  "),
    closing,
  ];
  return printable(sections.filter((section) => section !== "").join("\n\n"));
}

function boundarySummary(boundary: BoundaryResult, result: AuditResult): string {
  const rows = boundary.observables.map((observable) => [
    observable.name,
    formatNumber(observable.hitMedian),
    formatNumber(observable.missMedian),
    observable.auc.toFixed(3),
    intervalOf(observable),
    formatChance(observable.ksPWithTies),
    observable.sequentialP === undefined ? "" : formatChance(observable.sequentialP),
    observable.isLeak ? "leak" : "",
  ]);
  return [
    `${boundary.name}: ${boundaryGradeOf(boundary).toUpperCase()}. ${trialCounts(boundary)}.`,
    explain(boundary),
    ...conclusionsOf(boundary, result).map(
      ({ channel, grade, sentence }) => `${channel}: ${grade}. ${sentence}`,
    ),
    "",
    formatTable([
      ["Observable", "Hit median", "Miss median", "AUC", "95% interval", "KS p", "Paired p"],
      ...rows,
    ]),
  ].join("\n");
}
