import { html, type Markup } from "../../../proto/report/html.ts";
import type { BoundaryResult } from "../analysis.ts";
import type { Verdict } from "../judge.ts";

/** A verdict as a person reads it. */
export type Grade = Verdict | "smoke test";

export function gradeOf(judged: { verdict: Verdict; isSmokeTest: boolean }): Grade {
  return judged.isSmokeTest ? "smoke test" : judged.verdict;
}

/** A pass that rests on the counters alone, or on no control, is not called bounded. */
export function boundaryGradeOf(boundary: BoundaryResult): Grade | "bounded in part" {
  const grade = gradeOf(boundary);
  return grade === "bounded" && boundary.conclusions.timing !== "bounded"
    ? "bounded in part"
    : grade;
}

export function badge(grade: Grade | "bounded in part" | "silent"): Markup {
  const colour = grade === "leak" || grade === "bounded" ? grade : "inconclusive";
  return html`<span class="badge ${colour}">${grade}</span>`;
}
