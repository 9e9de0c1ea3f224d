import { printable } from "../../../proto/report/printable.ts";
import { formatTable } from "../../../proto/report/table.ts";
import { answerOf } from "./answer.ts";
import { inputsTable, notesOf } from "./inputs.ts";
import type { Subject } from "./subject.ts";
import {
  choicesTable,
  curveTable,
  designsTable,
  hasRows,
  openingsTable,
  sensitivityTable,
} from "./tables.ts";

/** The plan for a terminal. */
export function summaryOf(subject: Subject): string {
  const { plan, traffic } = subject;
  const { headline, sentences, warnings } = answerOf(subject);
  const details = [
    inputsTable(subject),
    sensitivityTable(plan),
    openingsTable(plan),
    designsTable(plan),
    // Each design of a description has its own sizes, which make no table.
    traffic.basis === "replayed" ? curveTable(plan) : [],
  ];
  const sections = [
    [headline, ...sentences].join("\n"),
    warnings.join("\n"),
    formatTable(choicesTable(plan)),
    `${plan.workload}.`,
    ...details.filter(hasRows).map(formatTable),
    notesOf(subject).join("\n"),
  ];
  return printable(sections.filter(Boolean).join("\n\n"));
}
