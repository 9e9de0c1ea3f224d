import { html, table } from "../../proto/report/html.ts";
import { page } from "../../proto/report/page.ts";
import { badge } from "../audit/report/grade.ts";
import { figure, svgOf } from "../report/chart.ts";
import { leakAgainstCost } from "./chart.ts";
import {
  COST_TITLES,
  type Comparison,
  costCells,
  headlineOf,
  isConfirmed,
  leakGrades,
  leakTitles,
  notesOf,
  workloadOf,
} from "./comparison.ts";

/** The page, and its chart as a file of its own. */
export async function drawnReports(comparison: Comparison): Promise<Record<string, string>> {
  const { designs, audit } = comparison;
  const chart = audit && leakAgainstCost(comparison);
  const rows = designs.map((design) => [...costCells(design), ...leakGrades(design).map(badge)]);
  const caption =
    "The best designs are at the bottom left: no detectable leak, at the least cost. In a smoke test, chance alone can put a point above the shaded band.";
  const body = html`<h1>Sharing domains: leak against cost</h1>
    <p class="quiet">${workloadOf(comparison)}</p>
    <div class="banner ${isConfirmed(comparison) ? "bounded" : "inconclusive"}"><p><strong>${headlineOf(comparison)}</strong></p></div>
    <p>A design says who may reuse each other's cached prompts: everyone (<b>shared</b>), or one <b>tenant</b>,
    <b>user</b> or <b>session</b>. The <b>+public</b> designs also compute the system prompt once for everyone.
    <b>padded</b> is shared with delayed replies, and <b>none</b> has no cache.</p>
    ${chart ? await figure(chart, caption, leakAgainstCost(comparison, true)) : undefined}
    <h2>Every design</h2>
    ${table([...COST_TITLES, ...leakTitles(comparison)], rows)}
    <h2>Method</h2>
    <p>Each design ran on a new gateway with a new secret. The same seeded conversations went through it, and then a timing
    audit: a victim sends a secret, and a caller in another tenant, user or session sends a right or a wrong guess.</p>
    <ul>${notesOf(comparison).map((note) => html`<li>${note}</li>`)}</ul>`;
  return {
    "designs.html": page("Leak against cost", body),
    ...(chart && { "leak-against-cost.svg": await svgOf(chart) }),
  };
}
