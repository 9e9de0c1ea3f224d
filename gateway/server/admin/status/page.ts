import { hostname } from "node:os";
import { type Content, html, type Markup, table } from "../../../../proto/report/html.ts";
import { formatNumber, formatPercent } from "../../../../proto/report/numbers.ts";
import { page } from "../../../../proto/report/page.ts";
import { type Claim, PROMISES } from "../../../engines/assessment.ts";
import type { Replica } from "../../../engines/replica.ts";
import type { PrefixFigures } from "../../../fleet/prefixes/figures.ts";
import type { PromptFigures } from "../../../telemetry/prompt-metrics.ts";
import type { Deployment } from "../../deployment.ts";
import { type Attention, attentionOf } from "./attention.ts";
import { gatherFacts, type ReplicaFacts, type UsageFacts } from "./facts.ts";
import type { ThreadFacts } from "./thread-facts.ts";

const MAX_TENANTS = 500;
const PROMISE_NAMES = Object.keys(PROMISES) as (keyof typeof PROMISES)[];
const PROBE_WORDS = {
  isolated: "isolated",
  leaks: "leaks",
  noCache: "saw no cache",
  unclear: "unclear",
  failed: "failed",
};

/** `GET /status`. */
export async function statusPage(
  deployment: Deployment,
  otherThreads: readonly ThreadFacts[] = [],
): Promise<string> {
  const facts = await gatherFacts(deployment, otherThreads);
  const { replicas, prompts, prefixes, usage } = facts;
  const time = new Date().toISOString().slice(0, 19).replace("T", " ");
  return page(
    "kvfence status",
    html`<h1>kvfence status</h1>
      <p class="quiet">As the gateway on ${hostname()} saw it at ${time} UTC.</p>
      ${attentionSection(attentionOf(facts, deployment))}
      ${replicasSection(replicas, deployment.clock.nowMs())}
      ${promptsSection(prompts)}
      ${prefixesSection(prefixes)}
      <h2>Usage by tenant</h2>
      ${typeof usage === "string" ? html`<p>${usage}</p>` : usageSection(usage)}`,
  );
}

function attentionSection({ urgent, notes }: Attention): Content {
  const banner = (style: string, title: string, items: readonly string[]): Content =>
    items.length > 0 &&
    html`<div class="banner ${style}"><p><strong>${title}</strong></p>${items.map((item) => html`<p>${item}</p>`)}</div>`;
  if (urgent.length + notes.length === 0) {
    return html`<div class="banner bounded"><p><strong>Nothing needs attention</strong></p></div>`;
  }
  return [
    banner("leak", "Needs attention now", urgent),
    banner("inconclusive", "Worth a look", notes),
  ];
}

function replicasSection(replicas: readonly ReplicaFacts[], nowMs: number): Markup {
  const rows = replicas.map(({ model, replica, promises }) => {
    const { lastProbe } = replica.standing;
    const probe =
      lastProbe &&
      `${PROBE_WORDS[lastProbe.outcome]}, ${Math.round((nowMs - lastProbe.atMs) / 1000)} s ago`;
    return [
      html`${model}<br><span class="quiet">${replica.name}${replica.pool && `, for ${replica.pool}`}</span>`,
      stateOf(replica),
      probe ?? "none",
      ...PROMISE_NAMES.map((name) => verdictOf(promises?.[name])),
    ];
  });
  const legend = PROMISE_NAMES.map((name) => `${name}: ${PROMISES[name]}`).join(". ");
  return html`<h2>Replicas</h2>
    ${table(["Model and replica", "State", "Last probe", ...PROMISE_NAMES], rows)}
    <p class="quiet">${legend}. Point at an answer for its reason. The built-in worker needs no probe.</p>`;
}

function stateOf({ probeState, isReady, liveness }: Replica): Markup {
  if (probeState === "leaks") return html`<span class="badge leak">leaks</span>`;
  if (liveness?.fault) return html`<span class="badge leak">${liveness.fault}</span>`;
  return isReady
    ? html`<span class="badge bounded">ready</span>`
    : html`<span class="badge inconclusive">not ready</span>`;
}

function verdictOf(verdict: Claim | undefined): Content {
  if (verdict === undefined) return "–";
  return verdict.holds
    ? html`<b title="${verdict.how}">yes</b>`
    : html`<span class="quiet" title="${verdict.how}">no</span>`;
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
