import { type Content, html, list, type Markup } from "../../../proto/report/html.ts";
import { page } from "../../../proto/report/page.ts";
import { figure } from "../../report/chart.ts";
import { armsOf } from "../analysis.ts";
import { mostTelling, strongestAuc } from "../judge.ts";
import { isFromServer } from "../observables.ts";
import { seriesOf } from "../series.ts";
import { type Before, contrastOf, explainBefore, showsLeak } from "./before.ts";
import { distributionChart } from "./charts.ts";
import { badge } from "./grade.ts";
import {
  type Audit,
  banner,
  boundaryLines,
  mainObservableOf,
  measurementsOf,
  methodSection,
  observableTable,
  recordTable,
  reservationsOf,
  type Sources,
  subjectLine,
  TRIAL_EXPLAINED,
} from "./page.ts";
import { engineRows, promisesSection } from "./promises.ts";
import { digestRows, recordOf } from "./record.ts";
import { caveatsOf, isUnqualifiedPass, plainName, trialCounts } from "./wording.ts";

const STYLE = `
  .pair { display: grid; grid-template-columns: 1fr 1fr; gap: 0 40px; }
  .pair h2 { margin-top: 0.5rem; }
  .blank { border-bottom: 1px solid #566173; height: 2rem; max-width: 32rem; }
  @media (max-width: 1000px) { .pair { display: block; } }
`;

const BEYOND_ANY_AUDIT = [
  "Whether callers can reach the engine without the gateway, which bypasses every promise.",
  "Whether the gateway was started with exactly this config. The record has the hash of the file that the audit read.",
];

/** The bare engine beside the gateway, for a reviewer to sign. What decides comes before the figures. */
export async function beforeAfterPageOf(
  before: Before,
  after: Audit,
  { doctor, files }: Sources,
): Promise<string> {
  const { result } = after;
  const isGreen = showsLeak(before) && isUnqualifiedPass(result) && doctor?.ok === true;
  const record = [...recordOf(result), ...(doctor ? engineRows(doctor) : []), ...digestRows(files)];
  const sign = leakingSignOf(after) ?? ("result" in before ? leakingSignOf(before) : undefined);
  const body = html`<h1>Prompt cache isolation, before and after</h1>${subjectLine(result)}
    ${banner(result, contrastOf(before, result), isGreen, reservationsOf(result, doctor))}
    ${TRIAL_EXPLAINED}
    <div class="pair">
      <section><h2>Before: the bare engine</h2>${"result" in before && (await armsFigure(before, sign))}
        <p>${showsLeak(before) && badge("leak")} ${explainBefore(before)}</p></section>
      <section><h2>After: through the gateway</h2>${await armsFigure(after, sign)}${boundaryLines(result)}</section>
    </div>
    <p>To weigh the gateway's verdict:</p>${list(caveatsOf(result))}
    ${doctor && promisesSection(doctor, result)}
    <h2>Not tested</h2>${list([...result.untested, ...BEYOND_ANY_AUDIT])}
    <h2>Record</h2>${recordTable(record)}
    ${signOffSection()}
    ${await measurementsOf(after)}
    ${"result" in before && bareSection(before)}
    ${methodSection(result)}`;
  return page("Prompt cache isolation, before and after", body, STYLE);
}

/** What shows an audit's leak: its timing if that does, as a caller always has a clock. */
function leakingSignOf({ result }: Audit): string | undefined {
  const boundary = result.boundaries.find(({ verdict }) => verdict === "leak");
  if (boundary === undefined) return undefined;
  const timing = mainObservableOf(boundary);
  return (timing?.isLeak ? timing : mostTelling(boundary.observables))?.name;
}

/** Of the boundary that leaks, or else of the first. */
async function armsFigure({ result, samples }: Audit, sign: string | undefined): Promise<Content> {
  const leaking = result.boundaries.findIndex(({ verdict }) => verdict === "leak");
  const index = Math.max(0, leaking);
  const boundary = result.boundaries[index];
  if (boundary === undefined) return undefined;
  const observable =
    boundary.observables.find(({ name }) => name === sign) ?? mainObservableOf(boundary);
  const trials = armsOf(samples, "boundary")[index]?.trials ?? [];
  const series = seriesOf(trials).find(({ name }) => name === observable?.name);
  if (!observable || !series) return undefined;
  const { name, isLeak } = observable;
  const finding = isLeak ? "Right and wrong guesses differ" : "No difference was detected";
  return figure(
    distributionChart(series, isFromServer(name) ? plainName(name) : `${plainName(name)} (ms)`),
    `Guesses by ${boundary.name}. ${finding}: AUC ${strongestAuc(observable).toFixed(2)}, where 0.5 is chance. Grey is where the two coincide.`,
  );
}

function signOffSection(): Markup {
  const blanks = ["Reviewed by", "Date", "Decision, and any conditions"].map(
    (title) => html`<dt>${title}</dt><dd class="blank"></dd>`,
  );
  return html`<h2>Sign-off</h2>
    <p>This page holds the hashes of its config and samples, so a signature of the page covers them too.
    <code>sha256sum</code> checks each file, and <code>kvfence audit --from FILE</code> works out a verdict again from its samples.</p>
    <dl>${blanks}</dl>`;
}

function bareSection({ result }: Audit): Markup {
  const boundaries = result.boundaries.map(
    (one) =>
      html`<p class="quiet">${trialCounts(one)}.</p>${observableTable(one.observables, badge("leak"))}`,
  );
  return html`<h2>The bare engine's figures</h2>
    <p>The same trials were sent straight to one replica, as it runs now, by two callers who differ only in the field <code>user</code>.</p>
    ${boundaries}<h3>Its record</h3>${recordTable(recordOf(result))}`;
}
