import { InputError } from "../../../proto/input/input-error.ts";
import { formatNumber, plural } from "../../../proto/report/numbers.ts";
import { BLOCK_TOKENS } from "../../../proto/worker/settings.ts";
import { DESIGNS } from "../../design.ts";
import { promptTokensPerSession, type Sessions, sessionReuse } from "./session-reuse.ts";
import {
  DEFAULT_IDLE_TTL_SECONDS,
  type Demand,
  RANGE_FACTORS,
  RANGE_WORDS,
  type Traffic,
  type TrafficRange,
} from "./traffic.ts";

/** Each session is a different user's only one. */
export interface Description {
  readonly sessions: number;
  /** A first prompt: public tokens, the tenant's, a document's, and then the user's own. */
  readonly contextTokens: number;
  readonly publicTokens: number;
  readonly tenantTokens?: number;
  readonly documentTokens?: number;
  /** For each tenant. */
  readonly documents?: number;
  readonly tenants?: number;
  readonly turns?: number;
  /** New text in each later turn. */
  readonly turnTokens?: number;
  readonly outputTokens?: number;
  readonly requestsPerSecond?: number;
  readonly peakFactor?: number;
  readonly idleTtlSeconds?: number;
}

const DEFAULT_TURN_TOKENS = 256;

export function describedTraffic(description: Description): Traffic {
  check(description);
  const { requestsPerSecond, peakFactor = 1 } = description;
  const traffic = trafficOf({
    tenants: 1,
    tenantTokens: 0,
    documents: 1,
    documentTokens: 0,
    turns: 1,
    turnTokens: DEFAULT_TURN_TOKENS,
    idleTtlSeconds: DEFAULT_IDLE_TTL_SECONDS,
    ...description,
    peakRequestsPerSecond: requestsPerSecond && requestsPerSecond * peakFactor,
  });
  return { ...traffic, peakFactor: requestsPerSecond && peakFactor };
}

function check(description: Description): void {
  const { contextTokens, publicTokens, tenantTokens = 0, documentTokens = 0 } = description;
  if (publicTokens > contextTokens)
    throw new InputError("--public-tokens cannot be more than --context-tokens");
  if (publicTokens + tenantTokens + documentTokens > contextTokens) {
    throw new InputError(
      "--public-tokens, --tenant-tokens and --document-tokens cannot add up to more than --context-tokens",
    );
  }
  if ((description.documents === undefined) !== (description.documentTokens === undefined))
    throw new InputError("give both --documents and --document-tokens, or neither");
  const needsRate = (description.peakFactor ?? description.idleTtlSeconds) !== undefined;
  if (needsRate && description.requestsPerSecond === undefined)
    throw new InputError("--peak-factor and --idle-ttl-seconds need --requests-per-second");
  if ((description.tenants ?? 1) > description.sessions)
    throw new InputError("--tenants cannot be more than --sessions");
}

function trafficOf(sessions: Sessions): Traffic {
  const { tenants, peakRequestsPerSecond: peak } = sessions;
  const oneTenant = {
    ...sessions,
    tenants: 1,
    sessions: sessions.sessions / tenants,
    peakRequestsPerSecond: peak && peak / tenants,
  };
  return {
    ...demandOf(sessions),
    description: wordsOf(sessions),
    basis: "assumed",
    peakBasis: "assumed",
    outputBasis: "assumed",
    blockTokens: BLOCK_TOKENS,
    designs: DESIGNS,
    tenants: () => (tenants > 1 ? [{ demand: demandOf(oneTenant), count: tenants }] : []),
    ranges: () => rangesOf(sessions),
    assumptions: assumptionsOf(sessions),
    warnings: [],
  };
}

function demandOf(sessions: Sessions): Demand {
  return {
    requests: sessions.sessions * sessions.turns,
    promptTokens: sessions.sessions * promptTokensPerSession(sessions),
    outputTokensPerRequest: sessions.outputTokens,
    peakRequestsPerSecond: sessions.peakRequestsPerSecond,
    reuseUnder: (design) => sessionReuse(sessions, design),
  };
}

function rangesOf(sessions: Sessions): TrafficRange[] {
  const { peakRequestsPerSecond: peak = 0, idleTtlSeconds } = sessions;
  const withChange = (change: Partial<Sessions>): Traffic => trafficOf({ ...sessions, ...change });
  return [
    {
      input: `Peak traffic, ${RANGE_WORDS}`,
      ends: RANGE_FACTORS.map((factor) => withChange({ peakRequestsPerSecond: factor * peak })),
    },
    {
      input: "Time between turns, halved or doubled",
      ends: [0.5, 2].map((factor) => withChange({ idleTtlSeconds: factor * idleTtlSeconds })),
    },
  ];
}

function wordsOf(sessions: Sessions): string {
  const { turns, tenants, contextTokens, publicTokens, tenantTokens, documentTokens } = sessions;
  const parts = [
    `${plural(sessions.sessions, "session")} of ${plural(turns, "turn")} in ${plural(tenants, "tenant")}`,
    `opening with ${plural(contextTokens, "token")}`,
    `${formatNumber(publicTokens)} of them public`,
    tenantTokens > 0 && `${formatNumber(tenantTokens)} the tenant's prompt`,
    documentTokens > 0 &&
      `${formatNumber(documentTokens)} one of the tenant's ${plural(sessions.documents, "document")}`,
  ];
  return parts.filter(Boolean).join(", ");
}

function assumptionsOf(sessions: Sessions): string[] {
  const { turns, tenants, tenantTokens, documentTokens, idleTtlSeconds } = sessions;
  const assumptions = [
    "Each session is a different user's only one, and a prompt that everyone shares is already cached.",
    turns > 1 &&
      sessions.peakRequestsPerSecond &&
      `A session's next turn comes at any time within ${formatNumber(idleTtlSeconds)} s (--idle-ttl-seconds), and hits if its history is still cached.`,
    tenants > 1 && "Tenants are equally busy, and peak together.",
    tenantTokens > 0 && "The +public designs register each tenant's prompt for that tenant.",
    documentTokens > 0 &&
      "A tenant's documents are equally popular. Designs that isolate users do not share them.",
  ];
  return assumptions.filter((text) => typeof text === "string");
}
