import { type Content, html, type Markup, table } from "../../../proto/report/html.ts";
import { formatChance, formatNumber } from "../../../proto/report/numbers.ts";
import { page } from "../../../proto/report/page.ts";
import { figure } from "../../report/chart.ts";
import { type AuditResult, armsOf, type BoundaryResult } from "../analysis.ts";
import { mostTelling, type Observable } from "../judge.ts";
import type { Samples } from "../samples.ts";
import { type Series, seriesOf } from "../series.ts";
import { distributionChart, rocChart } from "./charts.ts";
import { type DoctorReport, doctorSection } from "./doctor.ts";
import { badge, boundaryGradeOf, gradeOf } from "./grade.ts";
import { recordOf } from "./record.ts";
import {
  caveatsOf,
  conclusionsOf,
  explain,
  explainExperiment,
  headlineOf,
  intervalOf,
  narrowingsOf,
  questionOf,
  trialCounts,
} from "./wording.ts";

/** What a reader most wants to see, whichever of them the samples have. */
const MAIN_OBSERVABLES = ["time_to_first_token", "time_to_first_byte", "client_time"];

const DIFFERS = html`<span class="quiet">(differs)</span>`;

/** The result as one HTML page, for a reader who was not there. */
export async function pageOf(
  result: AuditResult,
  samples: Samples,
  doctor?: DoctorReport,
): Promise<string> {
  const { model, url, startedAt } = result.settings;
  const arms = armsOf(samples, "boundary");
  const sections = await Promise.all(
    result.boundaries.map((boundary, index) =>
      boundarySection(boundary, seriesOf(arms[index]?.trials ?? []), result),
    ),
  );
  const subject = [model && `Model ${model}`, url, startedAt && new Date(startedAt).toUTCString()];
  const isPartial = gradeOf(result) === "bounded" && !result.isFullPass;
  return page(`Timing audit: ${isPartial ? "bounded in part" : gradeOf(result)}`, [
    html`<h1>Prompt cache timing audit</h1>
      <p class="quiet">${subject.filter(Boolean).join(" · ")}</p>
      ${banner(result, doctor)}
      <p>In each trial a victim sends a secret prompt. Another caller then sends a guess, which is the
      same text (the hit arm) or unrelated text (the miss arm). If the two replies can be told apart,
      that caller can test guesses at what the victim sent.</p>
      <ul>${caveatsOf(result).map((caveat) => html`<li>${caveat}</li>`)}</ul>`,
    html`<h2>Record</h2><div class="prose">${table(["Item", "Value"], recordOf(result))}</div>
      <h2>Not tested</h2><ul>${result.untested.map((gap) => html`<li>${gap}</li>`)}</ul>`,
    sections,
    result.control.observables.length > 0 && controlSection(result),
    result.experiments.length > 0 && experimentsSection(result),
    doctor && doctorSection(doctor),
    methodSection(result),
  ]);
}

function banner(result: AuditResult, doctor: DoctorReport | undefined): Markup {
  const isGreen = result.isFullPass && doctor?.ok !== false;
  const colour = result.verdict === "bounded" && !isGreen ? "inconclusive" : result.verdict;
  const boundaries = result.boundaries.map(
    (one) => html`<p>${badge(boundaryGradeOf(one))} <b>${one.name}.</b> ${explain(one)}</p>`,
  );
  const experiments = result.experiments
    .filter(({ verdict }) => verdict !== "bounded")
    .map(
      (one) =>
        html`<p>${badge(one.verdict)} ${questionOf(one, result)} ${one.verdict === "leak" && "Yes."}</p>`,
    );
  const gaps = result.settings.record?.untested ?? [];
  return html`<div class="banner ${colour}">
    <p><strong>${headlineOf(result)}</strong></p>
    ${boundaries}${experiments}
    ${narrowingsOf(result).map((narrowing) => html`<p>${narrowing}</p>`)}
    ${gaps.length > 0 && html`<p><b>In the config, but not tested.</b> ${gaps.join(" ")}</p>`}
    ${doctor?.ok === false && html`<p>Doctor found a promise that a replica cannot keep.</p>`}
  </div>`;
}

async function boundarySection(
  boundary: BoundaryResult,
  series: readonly Series[],
  result: AuditResult,
): Promise<Markup> {
  const { observables } = boundary;
  const main = MAIN_OBSERVABLES.map((name) => observables.find((one) => one.name === name)).find(
    Boolean,
  );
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

function observableTable(observables: readonly Observable[], mark: Markup): Markup {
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

function methodSection({ settings, familyLevel }: AuditResult): Markup {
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
