import { InputError } from "../../proto/input/input-error.ts";
import { BLOCK_TOKENS } from "../../proto/worker/settings.ts";
import { DESIGNS, type Design } from "../design.ts";
import { formatNumber, plural } from "../report/numbers.ts";
import type { CurvePoint, Demand, DesignDemand } from "./demand.ts";

/** Each session is a different user's only one. */
export interface Fleet {
  readonly sessions: number;
  /** A session's first prompt, of which `publicTokens` are the same for everyone. */
  readonly contextTokens: number;
  readonly publicTokens: number;
  readonly tenants: number;
  readonly turns: number;
  /** New text in each later turn. */
  readonly turnTokens: number;
  readonly outputTokens?: number;
  readonly requestsPerSecond?: number;
  readonly peakFactor?: number;
  readonly idleTtlSeconds?: number;
}

const DEFAULT_IDLE_TTL_SECONDS = 600;
const CURVE_SHARES = [0.001, 0.01, 0.1, 0.25, 0.5, 0.75, 1];

/** Works the traffic out by arithmetic, with the public prefix resident where a design permits. */
export function fleetDemand(fleet: Fleet): Demand {
  const {
    sessions,
    contextTokens,
    publicTokens,
    tenants,
    turns,
    requestsPerSecond,
    peakFactor = 1,
  } = fleet;
  if (publicTokens > contextTokens)
    throw new InputError("--public-tokens cannot be more than --context-tokens");
  if (requestsPerSecond === undefined && (fleet.peakFactor ?? fleet.idleTtlSeconds) !== undefined) {
    throw new InputError("--peak-factor and --idle-ttl-seconds need --requests-per-second");
  }
  if (tenants > sessions) throw new InputError("--tenants cannot be more than --sessions");

  const peakRequestsPerSecond = requestsPerSecond && requestsPerSecond * peakFactor;
  const ttlSeconds = fleet.idleTtlSeconds ?? DEFAULT_IDLE_TTL_SECONDS;
  // With no arrival rate, nothing says that any session has ended.
  const liveSessions = Math.min(
    sessions,
    peakRequestsPerSecond ? Math.ceil((peakRequestsPerSecond / turns) * ttlSeconds) : sessions,
  );
  return {
    description:
      `${plural(sessions, "session")} of ${plural(turns, "turn")} in ${plural(tenants, "tenant")}, opening with ` +
      `${formatNumber(contextTokens)} tokens, ${formatNumber(publicTokens)} of them public`,
    requests: sessions * turns,
    promptTokens: sessions * promptTokensPerSession(fleet),
    outputTokensPerRequest: fleet.outputTokens,
    outputBasis: "assumed",
    peakRequestsPerSecond,
    blockTokens: BLOCK_TOKENS,
    designs: DESIGNS.map((design) => designDemand(fleet, design, liveSessions)),
    assumptions: [
      "Each session is a different user's only one, and the public prefix is already resident where the design shares it.",
      `Cache memory keeps ${plural(liveSessions, "session")} warm${liveSessions < sessions ? `: those begun in ${ttlSeconds} s at the peak` : ": all of them"}.`,
      "In a smaller cache, shared prefixes come first, and later turns hit in proportion to the sessions that fit.",
    ],
  };
}

/** A turn's prompt is the one before, its reply, and the new text. */
function promptTokensPerSession({
  contextTokens,
  turns,
  turnTokens,
  outputTokens = 0,
}: Fleet): number {
  return turns * contextTokens + ((turns * (turns - 1)) / 2) * (turnTokens + outputTokens);
}

function designDemand(fleet: Fleet, design: Design, liveSessions: number): DesignDemand {
  const { sessions, contextTokens, publicTokens, turns, turnTokens, outputTokens = 0 } = fleet;
  const promptTokens = promptTokensPerSession(fleet);
  if (design.scope === "request") {
    return {
      design,
      basis: "assumed",
      blockHitRatio: 0,
      prefillTokens: sessions * promptTokens,
      cachedTokens: 0,
      sharedTokens: 0,
      curve: [],
    };
  }
  const publicCopies =
    design.hasPublicPartition || design.scope === "shared"
      ? 1
      : design.scope === "tenant"
        ? fleet.tenants
        : 0;
  // An engine always computes a prompt's last token.
  const sharedTokens = publicCopies > 0 ? Math.min(publicTokens, contextTokens - 1) : 0;
  const prefillTokens = contextTokens - sharedTokens + (turns - 1) * turnTokens;
  const residentTokens = publicCopies * publicTokens;
  const privateTokens = liveSessions * (prefillTokens + turns * outputTokens);

  const pointAt = (capacityTokens: number): CurvePoint => {
    const sharedHits = turns * sharedTokens * Math.min(1, capacityTokens / (residentTokens || 1));
    const keptShare = Math.min(
      1,
      Math.max(0, capacityTokens - residentTokens) / (privateTokens || 1),
    );
    const ownHits = keptShare * (promptTokens - prefillTokens - turns * sharedTokens);
    return { capacityTokens, blockHitRatio: (sharedHits + ownHits) / promptTokens };
  };
  const capacities = [
    residentTokens / 2,
    residentTokens,
    ...CURVE_SHARES.map((share) => residentTokens + share * privateTokens),
  ];
  return {
    design,
    basis: "assumed",
    blockHitRatio: 1 - prefillTokens / promptTokens,
    prefillTokens: sessions * prefillTokens,
    cachedTokens: residentTokens + privateTokens,
    sharedTokens,
    curve: [...new Set(capacities.map(Math.ceil))].filter((tokens) => tokens > 0).map(pointAt),
  };
}
