import { html, type Markup } from "../../report/html.ts";
import type { Verdict } from "../judge.ts";

/** A verdict as a person reads it. */
export type Grade = Verdict | "smoke test";

export function gradeOf(judged: { verdict: Verdict; isSmokeTest: boolean }): Grade {
  return judged.isSmokeTest ? "smoke test" : judged.verdict;
}

export function badge(grade: Grade | "silent"): Markup {
  const colour = grade === "leak" || grade === "bounded" ? grade : "inconclusive";
  return html`<span class="badge ${colour}">${grade}</span>`;
}
