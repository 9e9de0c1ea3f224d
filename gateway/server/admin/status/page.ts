import { hostname } from "node:os";
import { type Content, html, type Markup, table } from "../../../../proto/report/html.ts";
import { formatNumber, formatPercent } from "../../../../proto/report/numbers.ts";
import { CALENDAR } from "../../../core/calendar.ts";
import { PROMISES, type Promises } from "../../../engines/assessment.ts";
import type { PrefixFigures } from "../../../fleet/prefixes/figures.ts";
import { formatTime, type View } from "../../../pipeline/pages/layout.ts";
import type { PromptFigures } from "../../../telemetry/prompt-metrics.ts";
import type { Deployment } from "../../deployment.ts";
import { attentionSection, formatAge, withCode } from "./attention-section.ts";
import { gatherFacts, type ReplicaFacts, type UsageFacts } from "./facts.ts";
import { notesOf } from "./notes.ts";
import type { Onsets } from "./onsets.ts";
import type { ThreadFacts } from "./thread-facts.ts";
import type { UncachedTenant } from "./uncached-tenants.ts";

const MAX_TENANTS = 500;
const REFRESH_SECONDS = 30;
const PROMISE_NAMES = Object.keys(PROMISES) as (keyof typeof PROMISES)[];
const PROBE_WORDS = {
  isolated: "isolated",
  leaks: "leaks",
  noCache: "saw no cache",
  unclear: "unclear",
  failed: "failed",
};

const STYLE = `
  .trouble + .trouble { border-top: 1px solid #0002; }
  .trouble p { margin-bottom: 0; }
  .trouble dl { margin-top: 4px; }
  .entry { padding: 8px 0; border-bottom: 1px solid #e4e8ed; }
  .entry p { margin: 4px 0; }
  summary { cursor: pointer; }
`;

/** `GET /status`. */
export async function statusPage(
  deployment: Deployment,
  onsets: Onsets,
  otherThreads: readonly ThreadFacts[] = [],
): Promise<View> {
  const facts = await gatherFacts(deployment, otherThreads);
  const { troubles, replicas, prompts, prefixes, usage } = facts;
  const body = html`<p class="quiet">As the gateway on ${hostname()} saw it at ${formatTime(CALENDAR.nowMs())}.</p>
    ${attentionSection(troubles, notesOf(facts, deployment), onsets)}
    <h2>Replicas</h2>
    ${replicas.map((replica) => replicaEntry(replica, deployment.clock.nowMs()))}
    ${typeof usage !== "string" && uncachedSection(usage.uncached)}
    ${promptsSection(prompts)}
    ${prefixesSection(prefixes)}
    <h2>Usage by tenant</h2>
    ${typeof usage === "string" ? html`<p>${usage}</p>` : usageSection(usage)}`;
  return { title: "kvfence status", body, style: STYLE, refreshSeconds: REFRESH_SECONDS };
}

function replicaEntry(facts: ReplicaFacts, nowMs: number): Markup {
  const { model, replica, promises } = facts;
  const { lastProbe } = replica.standing;
  const probe =
    lastProbe &&
    `Last probe: ${PROBE_WORDS[lastProbe.outcome]}, ${formatAge(nowMs - lastProbe.atMs)}.`;
  return html`<div class="entry replica">
    <p>${stateOf(facts)} <b>${model}</b> ${replica.name}${replica.pool && `, for ${replica.pool}`} <span class="quiet">${probe}</span></p>
    ${promises && promisesList(promises)}
  </div>`;
}

function stateOf({
  replica: { probeState, isReady, liveness },
  requestTrouble,
}: ReplicaFacts): Markup {
  const badge = (style: string, text: string): Markup =>
    html`<span class="badge ${style}">${text}</span>`;
  if (liveness?.isLost) return badge("leak", liveness.fault ?? "down");
  if (probeState === "leaks") return badge("leak", "leaks");
  if (requestTrouble && !requestTrouble.isMild) return badge("leak", "failing");
  return isReady ? badge("bounded", "ready") : badge("inconclusive", "not ready");
}

function promisesList(promises: Promises): Markup {
  const kept = PROMISE_NAMES.filter((name) => promises[name].holds).map((name) => PROMISES[name]);
  const reasons = PROMISE_NAMES.map((name) => {
    const { holds, how } = promises[name];
    return html`<li>${name}, ${PROMISES[name]}: <b>${holds ? "yes" : "no"}</b>, ${how}</li>`;
  });
  return html`<details><summary>Promises kept: ${kept.join("; ") || "none"}</summary><ul>${reasons}</ul></details>`;
}

function uncachedSection(tenants: readonly UncachedTenant[]): Content {
  if (tenants.length === 0) return false;
  const entries = tenants.map(
    ({ tenant, model, requests, reason }) =>
      html`<div class="entry uncached"><p><b>${tenant}</b> on ${model}, ${formatNumber(requests)} requests</p><p>${withCode(reason)}</p></div>`,
  );
  return html`<h2>Tenants that get no cache</h2>
    <p class="quiet">They were billed next to no cached tokens in this hour and the last. Each has its likeliest reason.</p>
    ${entries}`;
}

function promptsSection(prompts: readonly PromptFigures[]): Markup {
  if (prompts.length === 0) return html`<h2>Public prompts</h2><p>None is registered.</p>`;
  const rows = prompts.map(
    ({ name, requests, sharedRequests, promptTokens, cachedTokens, nearMisses }) => [
      name,
      formatNumber(requests),
      shareOf(sharedRequests, requests),
      shareOf(cachedTokens, promptTokens),
      Array.from(nearMisses, ([reason, count]) => `${reason}: ${formatNumber(count)}`).join(", ") ||
        "none",
    ],
  );
  return html`<h2>Public prompts</h2>
    ${table(["Prompt", "Requests", "Shared it", "Prompt tokens that hit", "Near misses"], rows)}
    <p class="quiet">On this gateway, since it started. <code>kvfence explain</code> says why a request missed.</p>`;
}

function prefixesSection(prefixes: readonly PrefixFigures[]): Content {
  if (prefixes.length === 0) return false;
  const rows = prefixes.map(({ model, tenant, counts, heldTokens, warmupTokens }) => [
    model,
    tenant || html`<span class="quiet">the operator</span>`,
    ...[counts.warm, counts.cold, counts.does_not_fit, heldTokens, warmupTokens].map((count) =>
      formatNumber(count),
    ),
  ]);
  return html`<h2>Prefixes</h2>
    ${table(["Model", "Tenant", "Warm", "Cold", "Do not fit", "Tokens held", "Warm-up tokens"], rows)}
    <p class="quiet">A prefix is warm when every ready replica that may serve it has it. Tokens are summed over replicas.</p>`;
}

function usageSection({ month, tenants, budgets }: UsageFacts): Markup {
  const rows = tenants
    .slice(0, MAX_TENANTS)
    .map(({ tenant, requests, promptTokens, cachedTokens, outputTokens, cost }) => {
      const budget = budgets.find(
        (each) =>
          each.tenant === tenant && each.span === "month" && (each.key ?? each.user) === undefined,
      );
      return [
        tenant,
        formatNumber(requests),
        formatNumber(promptTokens),
        shareOf(cachedTokens, promptTokens),
        formatNumber(outputTokens),
        cost.toFixed(2),
        budget ? formatPercent(budget.usedShare) : "–",
      ];
    });
  const cut =
    tenants.length > MAX_TENANTS && ` These are the largest ${MAX_TENANTS}; kvfence usage has all.`;
  return html`${table(["Tenant", "Requests", "Prompt tokens", "Cached", "Output tokens", "Cost", "Budget used"], rows)}
    <p class="quiet">In ${month}, UTC, on all gateways that share this one's state.${cut}</p>`;
}

function shareOf(part: number, whole: number): string {
  return whole > 0 ? formatPercent(part / whole) : "–";
}
