import type { AuditResult } from "../analysis.ts";
import type { NotRun } from "../bare-engine.ts";
import type { DoctorReport } from "../doctor.ts";
import type { Audit } from "./page.ts";
import { explain, headlineOf, isUnqualifiedPass } from "./wording.ts";

/** The audit of the bare engine, or why there is none. */
export type Before = Audit | NotRun;

export function showsLeak(before: Before): boolean {
  return "result" in before && before.result.verdict === "leak";
}

/** Only a leak that was there, and then was not, is to the gateway's credit. */
export function contrastOf(before: Before, after: AuditResult): string {
  if (after.verdict === "leak")
    return "Leak: through the gateway, one caller can tell what another sent.";
  if (!isUnqualifiedPass(after)) {
    const headline = headlineOf(after).replace(/^./, (letter) => letter.toLowerCase());
    return `${showsLeak(before) ? "The bare engine leaks. " : ""}The gateway's audit is ${headline.replace(/^smoke/, "a smoke")}`;
  }
  if (showsLeak(before)) return "The bare engine leaks. Through the gateway, no leak was detected.";
  const gap = "reason" in before ? "was not audited" : "showed none either";
  return `No leak was detected through the gateway. But the bare engine ${gap}, so this does not show what the gateway changed.`;
}

export function explainBefore(before: Before): string {
  if ("reason" in before) return before.reason;
  const { boundaries, control, isComplete } = before.result;
  if (showsLeak(before)) return boundaries.map(explain).join(" ");
  if (!isComplete) return "No leak was detected before the run was stopped.";
  return control.isHitVisible
    ? "No leak was detected in this short audit, though the victim's own repeat was a hit. The engine, or something in front of it, may already keep these two callers apart."
    : "No leak was detected, and not even the victim's own repeat was visibly a hit. The engine may cache nothing for requests that bypass the gateway, or may not show it.";
}

/** The last lines in a terminal. */
export function closingOf(before: Before, after: AuditResult, doctor?: DoctorReport): string {
  const lines = [
    `Before: ${showsLeak(before) ? "Leak. " : ""}${explainBefore(before)}`,
    `After: ${headlineOf(after)}`,
    doctor?.ok === false && "Doctor found a promise that cannot be kept. The page says which.",
    isUnqualifiedPass(after) && contrastOf(before, after),
  ];
  return lines.filter(Boolean).join("\n");
}
