import { html, type Markup, table } from "../../../proto/report/html.ts";
import { page } from "../../../proto/report/page.ts";
import { figure } from "../../report/chart.ts";
import { answerOf } from "./answer.ts";
import { choicesChart, curveChart } from "./charts.ts";
import { inputsTable, notesOf } from "./inputs.ts";
import type { Subject } from "./subject.ts";
import {
  choicesTable,
  designsTable,
  hasRows,
  openingsTable,
  sensitivityTable,
  type Table,
} from "./tables.ts";

export async function pageOf(subject: Subject): Promise<string> {
  const { plan } = subject;
  const { headline, sentences, warnings } = answerOf(subject);
  const [choices, sensitivities, openings] = [
    choicesTable(plan),
    sensitivityTable(plan),
    openingsTable(plan),
  ];
  const hasChoice = plan.recommended !== null;
  return page(
    "Capacity plan",
    html`<h1>${headline}</h1>
      <p>${sentences.join(" ")}</p>
      ${warnings.length > 0 && html`<div class="banner inconclusive">${warnings.map((text) => html`<p>${text}</p>`)}</div>`}
      ${hasChoice && tableOf(choices)}
      ${hasChoice && (await figure(choicesChart(plan), CHOICES_EXPLAINED, choicesChart(plan, true)))}

      <h2>Inputs</h2>
      <p>${plan.workload}.</p>
      ${tableOf(inputsTable(subject))}
      ${hasRows(sensitivities) && html`<h2>How far the answer could be off</h2>${tableOf(sensitivities)}`}
      ${
        hasRows(openings) &&
        html`<h2>Common openings</h2>
          <p>Many requests begin with these texts. Look each one up in the log, and register it only
          if everyone who would share it may know it. A longer opening builds on the shorter ones.</p>
          ${tableOf(openings)}`
      }

      <h2>Every design</h2>
      <p>A design says who may reuse each other's cached prompts. The <b>+public</b> designs also compute a
      registered system prompt once for everyone; <b>padded</b> is shared with delayed replies; <b>none</b> has no
      cache. Here each has one LRU cache on a replica, and no marker. This page projects cost only:
      <code>kvfence bench designs</code> measures what each one leaks.</p>
      ${tableOf(designsTable(plan))}
      ${await figure(curveChart(plan), "The share of prompt tokens that hit, as the cache grows. Designs with the same curve share a line.", curveChart(plan, true))}

      <h2>What this rests on</h2>
      <ul>${notesOf(subject).map((note) => html`<li>${note}</li>`)}</ul>`,
  );
}

const CHOICES_EXPLAINED =
  "One shared cache lets callers learn each other's prompts. A salt gives each a cache of their own, " +
  "so each computes the system prompt again. The marker and the plugin isolate as well, and compute " +
  "a registered system prompt once. The plugin also stops callers from evicting each other.";

function tableOf([header = [], ...rows]: Table): Markup {
  return table(header, rows);
}
