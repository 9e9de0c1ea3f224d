import { isHttpModel } from "../../../../proto/config/models.ts";
import { CALENDAR } from "../../../core/calendar.ts";
import type { Caller } from "../../../identity/caller.ts";
import type { Ledger } from "../../../usage/ledger.ts";
import { periodAt } from "../../../usage/periods.ts";
import { reportUsage, type UsageRow } from "../../../usage/report.ts";
import type { Deployment } from "../../deployment.ts";
import { writersOf } from "../purge-reach.ts";

const HOUR_MS = 3_600_000;
const MIN_REQUESTS = 20;
/** The opening of the chat template hits even when nothing else does. */
const MAX_CACHED_SHARE = 0.05;
const MAX_SHOWN = 50;
/** Engines reuse whole blocks, of up to 128 tokens by default. */
const SHORT_PROMPT_TOKENS = 128;

export interface UncachedTenant {
  readonly tenant: string;
  readonly model: string;
  readonly requests: number;
  readonly reason: string;
}

/**
 * Those with next to no hits in this hour and the last, the largest first. It reads only what they were
 * billed, where a padded request never has a hit.
 */
export async function uncachedTenants(
  ledger: Ledger,
  deployment: Deployment,
): Promise<UncachedTenant[]> {
  const nowMs = CALENDAR.nowMs();
  const [from, to] = [periodAt(nowMs - HOUR_MS, "hour"), periodAt(nowMs, "hour")];
  const { rows } = await reportUsage(ledger, { by: ["tenant", "model"], from, to });
  return rows
    .filter(({ model = "" }) => deployment.fleet.models.get(model)?.task === "generate")
    .filter(({ requests }) => requests >= MIN_REQUESTS)
    .filter(({ cachedTokens, promptTokens }) => cachedTokens < MAX_CACHED_SHARE * promptTokens)
    .sort((left, right) => right.promptTokens - left.promptTokens)
    .slice(0, MAX_SHOWN)
    .map((row) => {
      const { tenant = "", model = "", requests } = row;
      const callers = writersOf({ tenant }, deployment.keyring.roster);
      return { tenant, model, requests, reason: likelyReasonOf(row, callers, deployment) };
    });
}

function likelyReasonOf(
  { tenant = "", model = "", requests, promptTokens }: UsageRow,
  callers: readonly Caller[],
  { config, state, metrics }: Deployment,
): string {
  const scopes = callers.map(({ policy }) => policy.scope);
  const entry = config.models[model];
  if (callers.some(({ policy }) => policy.padding !== undefined)) {
    return "It has a policy with `padding`, under which hits are neither counted nor shown.";
  }
  if (scopes.includes("request"))
    return "It has a policy with `scope: request`, which reuses nothing.";
  if (state.leased === undefined) return "Private reuse is off while the state store is away.";
  if (entry && isHttpModel(entry) && entry.cache === "none") return "The model has `cache: none`.";
  const { unknownTokens = 0, missTokens = 0 } = metrics.tenants.figures.get(tenant) ?? {};
  if (unknownTokens > missTokens) {
    return "The engine may have hits that it does not report. `kvfence doctor` says how they are shown.";
  }
  if (promptTokens / requests < SHORT_PROMPT_TOKENS)
    return "Its prompts are too short to be reused.";
  if (scopes.includes("session")) {
    return "It has a policy with `scope: session`, so its requests may name no session, or a new one each time.";
  }
  return "Its prompts may begin with something that changes, such as the time, or each user may send only one. Register what they share under `publicPrompts`; `kvfence explain` says why a request missed.";
}
