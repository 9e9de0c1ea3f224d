import { type Content, html, list, type Markup, table } from "../../../proto/report/html.ts";
import { formatChance, formatNumber } from "../../../proto/report/numbers.ts";
import { page } from "../../../proto/report/page.ts";
import { figure } from "../../report/chart.ts";
import { type AuditResult, armsOf, type BoundaryResult } from "../analysis.ts";
import type { DoctorReport } from "../doctor.ts";
import { mostTelling, type Observable } from "../judge.ts";
import type { Samples } from "../samples.ts";
import { type Series, seriesOf } from "../series.ts";
import { distributionChart, rocChart } from "./charts.ts";
import { badge, boundaryGradeOf, gradeOf } from "./grade.ts";
import { promisesSection } from "./promises.ts";
import { digestRows, type FileDigest, recordOf } from "./record.ts";
import {
  caveatsOf,
  conclusionsOf,
  explain,
  explainExperiment,
  headlineOf,
  intervalOf,
  isUnqualifiedPass,
  narrowingsOf,
  questionOf,
  sharingsOf,
  trialCounts,
} from "./wording.ts";

/** What a reader most wants to see, whichever of them the samples have. */
const MAIN_OBSERVABLES = ["time_to_first_token", "time_to_first_byte", "client_time"];

const DIFFERS = html`<span class="quiet">(differs)</span>`;

export const TRIAL_EXPLAINED = html`<p>In each trial a victim sends a secret prompt. Another caller then sends a guess, which is the
  same text (the hit arm) or unrelated text (the miss arm). If the two replies can be told apart,
  that caller can test guesses at what the victim sent.</p>`;

export interface Audit {
  readonly result: AuditResult;
  readonly samples: Samples;
}

/** What an audit's page is made from, beside the audit. */
export interface Sources {
  readonly doctor?: DoctorReport;
  readonly files: readonly FileDigest[];
}

/** The result as one HTML page, for a reader who was not there. */
export async function pageOf(audit: Audit, { doctor, files }: Sources): Promise<string> {
  const { result } = audit;
  const isGreen = isUnqualifiedPass(result) && doctor?.ok !== false;
  const isPartial = gradeOf(result) === "bounded" && !isUnqualifiedPass(result);
  return page(`Timing audit: ${isPartial ? "bounded in part" : gradeOf(result)}`, [
    html`<h1>Prompt cache timing audit</h1>${subjectLine(result)}
      ${banner(result, headlineOf(result), isGreen, [boundaryLines(result), reservationsOf(result, doctor)])}
      ${TRIAL_EXPLAINED}${list(caveatsOf(result))}
      <h2>Record</h2>${recordTable([...recordOf(result), ...digestRows(files)])}
      <h2>Not tested</h2>${list(result.untested)}`,
    await measurementsOf(audit),
    doctor && promisesSection(doctor, result),
    methodSection(result),
  ]);
}

export function subjectLine({ settings: { model, url, startedAt } }: AuditResult): Markup {
  const subject = [model && `Model ${model}`, url, startedAt && new Date(startedAt).toUTCString()];
  return html`<p class="quiet">${subject.filter(Boolean).join(" · ")}</p>`;
}

export function banner(
  { verdict }: AuditResult,
  headline: string,
  isGreen: boolean,
  body: Content,
): Markup {
  const colour = verdict === "bounded" && !isGreen ? "inconclusive" : verdict;
  return html`<div class="banner ${colour}"><p><strong>${headline}</strong></p>${body}</div>`;
}

export function boundaryLines({ boundaries }: AuditResult): Content {
  return boundaries.map(
    (one) => html`<p>${badge(boundaryGradeOf(one))} <b>${one.name}.</b> ${explain(one)}</p>`,
  );
}

/** What a reader must see beside the verdict. */
export function reservationsOf(result: AuditResult, doctor: DoctorReport | undefined): Content {
  const experiments = result.experiments
    .filter(({ verdict }) => verdict !== "bounded")
    .map(
      (one) =>
        html`<p>${badge(one.verdict)} ${questionOf(one, result)} ${one.verdict === "leak" && "Yes."}</p>`,
    );
  const gaps = result.settings.record?.untested ?? [];
  return [
    experiments,
    [...sharingsOf(result), ...narrowingsOf(result)].map((sentence) => html`<p>${sentence}</p>`),
    gaps.length > 0 && html`<p><b>In the config, but not tested.</b> ${gaps.join(" ")}</p>`,
    doctor?.ok === false && html`<p>Doctor found a promise that cannot be kept.</p>`,
  ];
}

export function recordTable(rows: readonly string[][]): Markup {
  return html`<div class="prose">${table(["Item", "Value"], rows)}</div>`;
}

/** Each boundary, the control and the experiments, in full. */
export async function measurementsOf({ result, samples }: Audit): Promise<Content> {
  const arms = armsOf(samples, "boundary");
  const boundaries = result.boundaries.map((boundary, index) =>
    boundarySection(boundary, seriesOf(arms[index]?.trials ?? []), result),
  );
  return [
    await Promise.all(boundaries),
    result.control.observables.length > 0 && controlSection(result),
    result.experiments.length > 0 && experimentsSection(result),
  ];
}

export function mainObservableOf({ observables }: BoundaryResult): Observable | undefined {
  return MAIN_OBSERVABLES.map((name) => observables.find((one) => one.name === name)).find(Boolean);
}

async function boundarySection(
  boundary: BoundaryResult,
  series: readonly Series[],
  result: AuditResult,
): Promise<Markup> {
  const { observables } = boundary;
  const main = mainObservableOf(boundary);
  const best = mostTelling(observables);
  // A second pair of charts only where it shows more than the first.
  const addsSomething =
    best?.isLeak && Math.abs(best.auc - 0.5) > Math.abs((main?.auc ?? 0.5) - 0.5) + 0.05;
  const drawn = [main, (addsSomething || main === undefined) && best].filter(
    (one) => typeof one === "object",
  );
  const figures = drawn.map((observable) => {
    const own = series.find(({ name }) => name === observable.name);
    return own && charts(own, observable, result.settings.timeUnit);
  });
  return html`<h2>Boundary: ${boundary.name} ${badge(boundaryGradeOf(boundary))}</h2>
    <p class="quiet">${trialCounts(boundary)}. Times are in ${result.settings.timeUnit === "s" ? "seconds" : "milliseconds"}.
    An AUC of 0.5 is chance; 0 and 1 both mean that the arms never overlap.</p>
    ${conclusionsOf(boundary, result).map(({ channel, grade, sentence }) => html`<p><b>${channel}</b> ${badge(grade)} ${sentence}</p>`)}
    ${observableTable(observables, badge("leak"))}${await Promise.all(figures)}`;
}

async function charts(
  series: Series,
  { name, auc }: Observable,
  timeUnit: string,
): Promise<Markup> {
  const title = /^time_|_time$|_gap$/.test(name) ? `${name} (${timeUnit})` : name;
  return html`<div class="figures">
    ${await figure(distributionChart(series, title), "Where the two colours coincide, a reply says nothing about the guess. The end bars include the most extreme 1% of trials.")}
    ${await figure(rocChart(series, auc >= 0.5), "ROC curve. The dashed line is chance; the top left corner is a perfect attack.")}
  </div>`;
}

function controlSection({ control }: AuditResult): Markup {
  return html`<h2>Control</h2>
    <p>Here the victim guesses its own secret, so the arms should differ.
    Timing: <b>${control.timing}</b>. Counters: <b>${control.counters}</b>.</p>
    ${observableTable(control.observables, DIFFERS)}`;
}

export function observableTable(observables: readonly Observable[], mark: Markup): Markup {
  const rows = observables.map((observable): Content[] => [
    html`${observable.name} ${observable.isLeak && mark}`,
    formatNumber(observable.hitMedian),
    formatNumber(observable.missMedian),
    observable.auc.toFixed(3),
    intervalOf(observable),
    observable.averagePrecision.toFixed(3),
    formatChance(observable.ksPWithTies),
    formatChance(observable.ksPOneSided),
    observable.pairedAuc?.toFixed(3),
    observable.sequentialP !== undefined && formatChance(observable.sequentialP),
  ]);
  return table(
    [
      "Observable",
      "Hit median",
      "Miss median",
      "AUC",
      "95% interval",
      "Average precision",
      "KS p",
      "One-sided p",
      "Paired AUC",
      "Paired p",
    ],
    rows,
  );
}

function experimentsSection(result: AuditResult): Markup {
  const items = result.experiments.map(
    (experiment) => html`<dt>${questionOf(experiment, result)} ${badge(gradeOf(experiment))}</dt>
      <dd>${explainExperiment(experiment)}
      <details><summary class="quiet">${trialCounts(experiment)}</summary>${observableTable(experiment.observables, badge("leak"))}</details>
      ${experiment.control && html`<details><summary class="quiet">Its control: ${experiment.control.status}</summary>${observableTable(experiment.control.observables, DIFFERS)}</details>`}</dd>`,
  );
  return html`<h2>Further experiments</h2>
    <p class="quiet">Each has its own verdict. Only Loaded and Content enter the audit's, and only on a padded server.</p><dl>${items}</dl>`;
}

export function methodSection({ settings, familyLevel }: AuditResult): Markup {
  const order = settings.record
    ? "in pairs, a coin deciding which of a pair got which arm"
    : "in random order";
  const trials =
    settings.promptTokens === undefined
      ? "These samples were recorded by another tool, and only analysed here."
      : `Each secret was fresh random words. Trials ran one at a time, ${order}.`;
  return html`<h2>Method</h2><dl>
    <dt>Trials</dt><dd>${trials}</dd>
    <dt>AUC</dt><dd>The chance that a hit's value is below a miss's, ties counting half, with DeLong's 95% interval.
      Average precision takes hits as the positive class and lower values first. Paired AUC compares each hit only with the miss beside it.</dd>
    <dt>Leak</dt><dd>An exact two-sided Kolmogorov–Smirnov test (KS p, allowing for ties) or a sequential test of the pairs (paired p)
      tells the arms apart on some observable. With no leak,
      the chance of that is at most ${familyLevel} over all observables and boundaries together. The one-sided p asks only
      whether hits are lower.</dd>
    <dt>Bounded</dt><dd>No leak was found, and every interval lies within the margin of 0.5. That bounds what one
      request reveals from this client, at this load. It does not mean secure: an attacker who repeats a guess can use a smaller difference.</dd>
    <dt>Smoke test</dt><dd>The same, with a margin wider than ±0.10. It catches gross mistakes, and is no finding.</dd>
    <dt>Inconclusive</dt><dd>Anything else: too few trials, too many failures, a failed control, or replicas that were not reached.</dd>
  </dl>`;
}
