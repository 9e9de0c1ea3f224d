import { DEFAULT_SHARE } from "../../proto/config/models.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { BLOCK_TOKENS } from "../../proto/worker/settings.ts";
import { DESIGNS, type Design, designsNamed } from "../design.ts";
import { formatNumber, plural } from "../report/numbers.ts";
import { progressOf } from "../report/output.ts";
import type { Demand, DesignDemand } from "./demand.ts";
import { Replay } from "./replay.ts";
import { fromMooncake, fromOwnTrace } from "./replayable.ts";
import { entriesOf } from "./trace-file.ts";
import {
  isChosen,
  MOONCAKE_BLOCK_TOKENS,
  type Survey,
  surveyTrace,
  type TraceChoice,
} from "./trace-survey.ts";

export interface TraceOptions extends TraceChoice {
  readonly capacityBlocks?: number;
  readonly replicas: number;
  readonly idleTtlSeconds?: number;
  readonly budgets?: boolean;
  readonly assumePublicBlocks?: number;
  readonly outputTokens?: number;
  readonly requestsPerSecond?: number;
  readonly peakFactor?: number;
}

const UNLIMITED = Number.MAX_SAFE_INTEGER;
const CURVE_FRACTIONS = [0.25, 0.5];
const SWEEP_POINTS = 5;

/** Replays a trace through the real cache and routing code, streaming it from disk. */
export async function traceDemand(options: TraceOptions): Promise<Demand> {
  const { capacityBlocks } = options;
  if (options.budgets && capacityBlocks === undefined)
    throw new InputError("--budgets needs --capacity-blocks");
  const survey = await surveyTrace(options);
  const isMooncake = survey.format === "mooncake";
  if (!isMooncake && options.assumePublicBlocks !== undefined) {
    throw new InputError(
      "--assume-public-blocks is for traces without identities, and this one has them",
    );
  }
  const blockTokens = options.blockTokens ?? (isMooncake ? MOONCAKE_BLOCK_TOKENS : BLOCK_TOKENS);
  const designs = isMooncake
    ? designsNamed([
        "shared",
        "none",
        ...(options.assumePublicBlocks === undefined ? [] : ["user", "user+public"]),
      ])
    : DESIGNS;

  const replayAt = (capacities: readonly number[], some: readonly Design[]): Promise<Replay[]> =>
    replayAll(
      options,
      survey,
      blockTokens,
      some.flatMap((design) => capacities.map((capacity) => [design, capacity] as const)),
    );
  const main = await replayAt([capacityBlocks ?? UNLIMITED], designs);
  const fullBlocks = Math.max(...main.map(({ peakBlocks }) => peakBlocks)) / options.replicas;
  const smaller =
    capacityBlocks === undefined
      ? sweepBelow(fullBlocks)
      : CURVE_FRACTIONS.map((part) => Math.floor(part * capacityBlocks)).filter(Boolean);
  const others = await replayAt(
    smaller,
    designs.filter(({ scope }) => scope !== "request"),
  );

  const demandOf = (replay: Replay): DesignDemand => ({
    design: replay.design,
    basis: lacksIdentities(replay.design, survey) ? "assumed" : "replayed",
    sharedTokens: 0,
    blockHitRatio: replay.blockHitRatio,
    prefillTokens: replay.prefillTokens,
    cachedTokens: replay.peakBlocks * blockTokens,
    curve: [...others, replay]
      .filter(({ design }) => design === replay.design && design.scope !== "request")
      .map((one) => ({
        capacityTokens:
          (one.capacityBlocks === UNLIMITED
            ? Math.max(1, Math.ceil(fullBlocks))
            : one.capacityBlocks) * blockTokens,
        blockHitRatio: one.blockHitRatio,
      })),
  });
  return {
    description: `${plural(survey.requests, "request")} over ${formatNumber(survey.durationSeconds)} s, from a ${isMooncake ? "Mooncake" : "kvfence"} trace`,
    requests: survey.requests,
    promptTokens: survey.promptTokens,
    outputTokensPerRequest: options.outputTokens ?? survey.outputTokens / survey.requests,
    outputBasis: options.outputTokens === undefined ? "replayed" : "assumed",
    peakRequestsPerSecond: peakOf(options, survey),
    blockTokens,
    designs: main.map(demandOf),
    assumptions: assumptionsOf(options, survey, blockTokens),
  };
}

/** One pass over the file feeds every replay. */
async function replayAll(
  options: TraceOptions,
  survey: Survey,
  blockTokens: number,
  wanted: readonly (readonly [Design, number])[],
): Promise<Replay[]> {
  const settings = {
    blockIds: survey.format === "mooncake" ? 1 : blockTokens,
    replicas: options.replicas,
    idleTtlMs: 1000 * (options.idleTtlSeconds ?? Number.POSITIVE_INFINITY),
    shares: options.budgets
      ? { tenant: survey.hasSeveralTenants ? DEFAULT_SHARE : 1, user: DEFAULT_SHARE }
      : undefined,
  };
  const replays = wanted.map(
    ([design, capacityBlocks]) => new Replay(design, { ...settings, capacityBlocks }),
  );
  for await (const entry of entriesOf(
    options.path,
    progressOf(`Replaying ${plural(replays.length, "cache")}`),
  )) {
    if (!isChosen(entry, options)) continue;
    const request =
      entry.format === "mooncake"
        ? fromMooncake(entry.record, blockTokens, options.assumePublicBlocks ?? 1)
        : fromOwnTrace(entry.record, survey.rates);
    for (const replay of replays) replay.add(request);
  }
  return replays;
}

function lacksIdentities({ scope }: Design, { format, lacking }: Survey): boolean {
  if (scope === "user") return format === "mooncake" || lacking.user > 0;
  return scope === "session" && lacking.user + lacking.session > 0;
}

/** The last few of 1, 3, 10, 30… that are below `limit`. */
function sweepBelow(limit: number): number[] {
  const steps = Array.from(
    { length: 20 },
    (_, step) => (step % 2 === 0 ? 1 : 3) * 10 ** Math.floor(step / 2),
  );
  return steps.filter((blocks) => blocks < limit).slice(-SWEEP_POINTS);
}

function peakOf(
  { requestsPerSecond, peakFactor }: TraceOptions,
  survey: Survey,
): number | undefined {
  if (requestsPerSecond === undefined && peakFactor === undefined)
    return survey.peakRequestsPerSecond;
  const mean = requestsPerSecond ?? survey.requests / survey.durationSeconds;
  return Number.isFinite(mean) ? mean * (peakFactor ?? 1) : undefined;
}

function assumptionsOf(options: TraceOptions, survey: Survey, blockTokens: number): string[] {
  const { capacityBlocks, replicas, idleTtlSeconds, assumePublicBlocks } = options;
  const size =
    capacityBlocks === undefined
      ? "no limit on its cache"
      : `${plural(capacityBlocks, "block")} of cache`;
  const assumptions = [
    `Replayed from cold, one request at a time, on ${plural(replicas, "replica")} with ${size}, in blocks of ${blockTokens} tokens.`,
    `Idle blocks ${idleTtlSeconds === undefined ? "never expire" : `expire after ${idleTtlSeconds} s`}, and eviction is ${options.budgets ? "by the default budgets" : "one LRU"}.`,
  ];
  if (!survey.isInTimeOrder) {
    assumptions.push(
      "The trace is not in time order, so its peak and any expiry are unreliable. Sort it by time.",
    );
  }
  if (options.requestsPerSecond !== undefined) {
    assumptions.push(
      "The given rate sizes the replicas. Hits and cache KV are those at the trace's own rate.",
    );
  }
  for (const [field, count] of Object.entries(survey.lacking).filter(([, some]) => some > 0)) {
    assumptions.push(
      `No ${field} is named in ${plural(count, "request")}. They are assumed to get no private reuse where a design needs one.`,
    );
  }
  if (survey.format === "kvfence") {
    if (!survey.hasPublicPrompts)
      assumptions.push(
        "No traced request matched a public prompt, so the +public designs gain nothing here.",
      );
  } else if (assumePublicBlocks === undefined) {
    assumptions.push(
      "The trace has no identities, so it gives only shared and none. See --assume-public-blocks.",
    );
  } else {
    assumptions.push(
      `Assumed for the user designs: each prompt's first ${plural(assumePublicBlocks, "block")} is public, and each distinct next block is one user.`,
    );
  }
  return assumptions;
}
