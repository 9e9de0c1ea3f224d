import { type Content, html, list, type Markup, table } from "../../../proto/report/html.ts";
import { PROMISE_MEANINGS, PROMISES, type PromiseId } from "../../../proto/report/promises.ts";
import type { AuditResult } from "../analysis.ts";
import type { DoctorReport } from "../doctor.ts";
import { badge, boundaryGradeOf, gradeOf } from "./grade.ts";
import { conclusionsOf, questionOf } from "./wording.ts";

type Replica = DoctorReport["models"][number]["replicas"][number];

/** Each promise in words, with what doctor says of it and what the audit measured. */
export function promisesSection(doctor: DoctorReport, result: AuditResult): Markup {
  const own = doctor.models.filter(({ name }) => name === result.settings.model);
  const replicas = (own.length > 0 ? own : doctor.models).flatMap((model) => model.replicas);
  const rows = (Object.keys(PROMISES) as PromiseId[]).map((id) => [
    html`<b>${id}: ${PROMISES[id]}</b><div class="quiet">${PROMISE_MEANINGS[id]}</div>`,
    assessmentOf(id, replicas),
    measurementOf(id, result) ?? html`<span class="quiet">Not measured.</span>`,
  ]);
  return html`<h2>The promises</h2>
    <p>Doctor reads the config and probes each replica directly. The audit measures from outside, as a caller would.
    ${doctor.ok ? "Every replica keeps what the config promises. Any promise that does not hold is one that the config does not ask for." : html`<b>The config promises something that cannot be kept.</b>`}</p>
    <div class="prose sentences">${table(["Promise", "What doctor found", "What the audit measured"], rows)}</div>
    ${list(findingsOf(doctor))}`;
}

export function engineRows({ models }: DoctorReport): string[][] {
  return models.flatMap(({ name: model, engine, replicas }) =>
    replicas.map(({ name, reachable, version }) => [
      `Replica of ${model}`,
      [name, engine, version, !reachable && "not reachable"].filter(Boolean).join(", "),
    ]),
  );
}

/** Replicas that give the same answer share a line. */
function assessmentOf(id: PromiseId, replicas: readonly Replica[]): Content {
  const namesByAnswer = new Map<string, { answer: Markup; names: string[] }>();
  for (const { name, promises } of replicas) {
    const claim = promises[id];
    const status = claim?.holds
      ? html`<span class="badge bounded">holds</span>`
      : html`<span class="badge inconclusive">${claim ? "does not hold" : "unknown"}</span>`;
    const answer = html`${status} ${claim?.how ?? "the replica could not be reached"}`;
    const names = namesByAnswer.get(answer.text)?.names ?? [];
    namesByAnswer.set(answer.text, { answer, names: [...names, name] });
  }
  return Array.from(
    namesByAnswer.values(),
    ({ answer, names }) =>
      html`<div>${answer} ${namesByAnswer.size > 1 && html`<span class="quiet">(${names.join(", ")})</span>`}</div>`,
  );
}

function measurementOf(id: PromiseId, result: AuditResult): Content {
  const { boundaries, experiments, settings } = result;
  const line = (grade: Markup, words: string): Markup => html`<div>${grade} ${words}</div>`;
  const experimentLines = (...kinds: string[]): Markup[] =>
    experiments
      .filter(({ experiment }) => kinds.includes(experiment))
      .map((one) => line(badge(gradeOf(one)), questionOf(one, result)));
  const boundaryLines = boundaries.map((one) =>
    line(badge(boundaryGradeOf(one)), `guesses by ${one.name}`),
  );
  const counterLines = boundaries.flatMap((one) =>
    conclusionsOf(one, result)
      .filter(({ channel, grade }) => channel === "Counters" && grade !== "silent")
      .map(({ grade }) => line(badge(grade), `usage and headers of ${one.name}`)),
  );
  const lines: Partial<Record<PromiseId, Markup[]>> = {
    // Padding hides reuse, so an audit of it cannot tell whether there was any.
    P1: settings.expectsPadding ? [] : boundaryLines,
    P3: experimentLines("eviction-remove", "eviction-reveal"),
    P4: counterLines,
    P5: settings.expectsPadding ? [...boundaryLines, ...experimentLines("loaded", "content")] : [],
    P7: experimentLines("bystander"),
  };
  return lines[id]?.length ? lines[id] : undefined;
}

function findingsOf({ warnings, state, models }: DoctorReport): string[] {
  const titleOf = (severity: string): string => (severity === "error" ? "Error" : "Note");
  const ofReplicas = models.flatMap(({ name: model, replicas }) =>
    replicas.flatMap(({ name, findings }) =>
      findings.map(
        ({ severity, problem }) => `${titleOf(severity)} on ${model} at ${name}: ${problem}`,
      ),
    ),
  );
  return [
    ...ofReplicas,
    ...state.map(({ severity, problem }) => `${titleOf(severity)} on the state store: ${problem}`),
    ...warnings.map((warning) => `Warning: ${warning}`),
  ];
}
