import { figure } from "../report/chart.ts";
import { type Content, html, type Markup, table } from "../report/html.ts";
import { formatChance, formatNumber } from "../report/numbers.ts";
import { page } from "../report/page.ts";
import { type AuditResult, armsOf, type BoundaryResult } from "./analysis.ts";
import { distributionChart, rocChart } from "./charts.ts";
import { type Judgement, mostTelling, type Observable, type Verdict } from "./judge.ts";
import type { Samples } from "./samples.ts";
import { type Series, seriesOf } from "./series.ts";
import { caveatsOf, explain, HEADLINES, intervalOf, questionOf, trialCounts } from "./wording.ts";

/** What a reader most wants to see, whichever of them the samples have. */
const MAIN_OBSERVABLES = ["time_to_first_token", "time_to_first_byte", "client_time"];

export function badge(verdict: Verdict): Markup {
  return html`<span class="badge ${verdict}">${verdict}</span>`;
}

/** The result as one HTML page, for a reader who was not there. */
export async function pageOf(result: AuditResult, samples: Samples): Promise<string> {
  const { model, url, startedAt } = result.settings;
  const arms = armsOf(samples, "boundary");
  const sections = await Promise.all(
    result.boundaries.map((boundary, index) =>
      boundarySection(boundary, seriesOf(arms[index]?.trials ?? []), result),
    ),
  );
  const subject = [model && `Model ${model}`, url, startedAt && new Date(startedAt).toUTCString()];
  return page(`Timing audit: ${result.verdict}`, [
    html`<h1>Prompt cache timing audit</h1>
      <p class="quiet">${subject.filter(Boolean).join(" · ")}</p>
      <div class="banner ${result.verdict}">
        <p><strong>${HEADLINES[result.verdict]}</strong></p>
        ${result.boundaries.map((boundary) => html`<p>${badge(boundary.verdict)} <b>${boundary.name}.</b> ${explain(boundary)}</p>`)}
      </div>
      <p>In each trial a victim sends a secret prompt. Another caller then sends a guess, which is the
      same text (the hit arm) or unrelated text (the miss arm). If the two replies can be told apart,
      that caller can test guesses at what the victim sent.</p>
      <ul>${caveatsOf(result).map((caveat) => html`<li>${caveat}</li>`)}</ul>`,
    sections,
    result.experiments.length > 0 && experimentsSection(result),
    methodSection(result),
  ]);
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
  return html`<h2>Boundary: ${boundary.name} ${badge(boundary.verdict)}</h2>
    <p class="quiet">${trialCounts(boundary)}. Times are in ${result.settings.timeUnit === "s" ? "seconds" : "milliseconds"}.
    An AUC of 0.5 is chance; 0 and 1 both mean that the arms never overlap.</p>
    ${observableTable(boundary)}${await Promise.all(figures)}`;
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

function observableTable({ observables }: Judgement): Markup {
  const rows = observables.map((observable): Content[] => [
    html`${observable.name} ${observable.isLeak && badge("leak")}`,
    formatNumber(observable.hitMedian),
    formatNumber(observable.missMedian),
    observable.auc.toFixed(3),
    intervalOf(observable),
    observable.averagePrecision.toFixed(3),
    formatChance(observable.ksPWithTies),
    formatChance(observable.ksPOneSided),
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
    ],
    rows,
  );
}

function experimentsSection(result: AuditResult): Markup {
  const items = result.experiments.map(
    (experiment) => html`<dt>${questionOf(experiment, result)} ${badge(experiment.verdict)}</dt>
      <dd>${explain(experiment)}
      <details><summary class="quiet">${trialCounts(experiment)}</summary>${observableTable(experiment)}</details></dd>`,
  );
  return html`<h2>Further experiments</h2>
    <p class="quiet">Each has its own verdict, which does not enter the one above.</p><dl>${items}</dl>`;
}

function methodSection({ settings, familyLevel }: AuditResult): Markup {
  const { promptTokens, hasPublicPrompt, isStreamed, seed } = settings;
  const trials =
    promptTokens === undefined
      ? "These samples were recorded by another tool, and only analysed here."
      : `Each secret was ${formatNumber(promptTokens)} tokens of fresh random words` +
        `${hasPublicPrompt ? ", after a public prompt" : ""}. Replies were ${isStreamed ? "" : "not "}streamed. ` +
        `Trials ran one at a time, with the arms in random order from seed ${seed}.`;
  return html`<h2>Method</h2><dl>
    <dt>Trials</dt><dd>${trials}</dd>
    <dt>AUC</dt><dd>The chance that a hit's value is below a miss's, ties counting half, with DeLong's 95% interval.
      Average precision takes hits as the positive class and lower values first.</dd>
    <dt>Leak</dt><dd>An exact two-sided Kolmogorov–Smirnov test (KS p, allowing for ties) tells the arms apart on some observable. With no leak,
      the chance of that is at most ${familyLevel} over all observables and boundaries together. The one-sided p asks only
      whether hits are lower.</dd>
    <dt>Bounded</dt><dd>No leak was found, and every interval lies within the margin of 0.5. That bounds what one
      request reveals from this client, at this load. It does not mean secure: an attacker who repeats a guess can use a smaller difference.</dd>
    <dt>Inconclusive</dt><dd>Anything else: too few trials, too many failures, a failed control, or replicas that were not reached.</dd>
  </dl>`;
}
