import type { Limits } from "../../proto/config/limits.ts";
import type { Rate } from "../../proto/config/rates.ts";
import type { Clock } from "../core/clock.ts";
import { within } from "../core/deadline.ts";
import { GatewayError } from "../core/errors.ts";
import type { Caller } from "../identity/caller.ts";
import { type Draw, type DrawAll, LocalBuckets, waitMsOf } from "./buckets.ts";
import { type Commons, ONE_THREAD } from "./commons.ts";
import { isAloneInTenant, isAloneOnKey } from "./own-use.ts";

export type Unit = "requests" | "tokens";

/** One rate that applies to a caller. */
export interface Quota {
  readonly rule:
    | `${"key" | "tenant"}_${Unit}`
    | "server_calls"
    | "prefix_changes"
    | "session_calls"
    | "stored_bytes"
    | "usage_reads"
    | "tenant_usage_reads";
  readonly bucket: string;
  readonly perMinute: number;
  /** The most that its bucket holds. */
  readonly capacity: number;
  /** It counts other domains' tokens too, so its level would give away the length of their prompts. */
  readonly isHidden?: boolean;
}

/** What a caller may be told of the tightest of its rates. */
export interface RateLevel {
  readonly perMinute: number;
  readonly left?: { readonly amount: number; readonly resetMs: number };
}

export type RateLevels = Map<Unit, RateLevel>;

const MINUTE_MS = 60_000;
/** Buckets count in time, so a whole amount may come back a hair short. */
const ROUNDING_SLACK = 1e-6;
/** Every limited request waits for this, so it is far shorter than for other calls to the store. */
const SHARED_DEADLINE_MS = 250;
const REST_AFTER_FAILURE_MS = 3000;

/** Request and token rates. While the shared buckets fail, each gateway counts by itself. */
export class Rates {
  #usualRate: Rate | undefined;
  #tenantRates: ReadonlyMap<string, Rate> = new Map();
  readonly #clock: Clock;
  readonly #commons: Commons;
  readonly #local: LocalBuckets;
  readonly #shared: DrawAll<Promise<number[]>> | undefined;
  #sharedRestsUntilMs = 0;

  constructor(
    limits: Limits,
    shared: DrawAll<Promise<number[]>> | undefined,
    clock: Clock,
    commons = ONE_THREAD,
  ) {
    this.#commons = commons;
    this.#local = new LocalBuckets(commons.buckets);
    this.#clock = clock;
    this.#shared = shared;
    this.update(limits);
  }

  update({ tenantRate, tenantRates }: Limits): void {
    this.#usualRate = tenantRate;
    this.#tenantRates = new Map(Object.entries(tenantRates));
  }

  /** A key whose request names `endUsers` is taken to serve others too. */
  quotasOf(caller: Caller, unit: Unit, endUsers?: readonly string[]): Quota[] {
    const { identity, policy, keyId } = caller;
    const tenantRate = this.#tenantRates.get(identity.tenant) ?? this.#usualRate;
    if (policy.rate === undefined && tenantRate === undefined) return [];
    const hasEndUsers = Boolean(endUsers?.length) || policy.endUsers === "require";
    const hides = (isAlone: boolean): boolean => unit === "tokens" && (hasEndUsers || !isAlone);
    return [
      ...quotaOf("key", keyId, policy.rate, unit, hides(isAloneOnKey(caller))),
      ...quotaOf("tenant", identity.tenant, tenantRate, unit, hides(isAloneInTenant(caller))),
    ];
  }

  /** Throws a 429 if any of the quotas lacks `amount` now, and takes from none of them then. */
  async take(
    quotas: readonly Quota[],
    amount: number,
    onLevel?: (level: RateLevel) => void,
  ): Promise<void> {
    const draws = drawsOf(quotas, amount);
    const owedMs = await this.#draw(draws, false);
    const waitMs = waitMsOf(draws, owedMs);
    const isHiddenShort = draws.some(
      ({ burstMs }, index) => quotas[index]?.isHidden && (owedMs[index] ?? 0) > burstMs,
    );
    // An exact wait would give the level away too.
    const retryAfterMs = isHiddenShort ? Math.ceil(waitMs / 1000) * 1000 : waitMs;
    const levels = quotas.map((quota, index): RateLevel => {
      const ownMs = owedMs[index] ?? 0;
      if (!quota.isHidden) return levelOf(quota, ownMs - (waitMs > 0 ? msFor(quota, amount) : 0));
      const isShort = ownMs > msFor(quota, quota.capacity);
      const left = isShort ? { amount: 0, resetMs: retryAfterMs } : undefined;
      return { perMinute: quota.perMinute, left };
    });
    onLevel?.(levels.reduce(tighterOf));
    if (waitMs === 0) return;
    const limits = quotas.map(({ rule, perMinute }) => `${rule}: ${perMinute} a minute`).join(", ");
    const rule = quotas.map((quota) => quota.rule).join(" ");
    throw new GatewayError("rate_limited", `A rate limit is used up (${limits}).`, {
      rule,
      retryAfterMs,
    });
  }

  /** Corrects an earlier `take`, up or down. A bucket can be left in debt. */
  correct(quotas: readonly Quota[], amount: number): void {
    if (amount !== 0) void this.#draw(drawsOf(quotas, amount), true);
  }

  async #draw(draws: readonly Draw[], mayOverdraw: boolean): Promise<number[]> {
    if (this.#shared !== undefined && this.#clock.nowMs() >= this.#sharedRestsUntilMs) {
      try {
        return await within(SHARED_DEADLINE_MS, this.#shared(draws, mayOverdraw), this.#clock);
      } catch {
        this.#sharedRestsUntilMs = this.#clock.nowMs() + REST_AFTER_FAILURE_MS;
      }
    }
    return this.#commons.exclusively(() =>
      this.#local.draw(draws, mayOverdraw, this.#clock.nowMs()),
    );
  }
}

function quotaOf(
  holder: "key" | "tenant",
  name: string,
  rate: Rate | undefined,
  unit: Unit,
  isHidden: boolean,
): Quota[] {
  const perMinute = rate?.[`${unit}PerMinute`];
  if (rate === undefined || perMinute === undefined) return [];
  const rule = `${holder}_${unit}` as const;
  const capacity = Math.max(1, (perMinute * rate.burstSeconds) / 60);
  return [{ rule, bucket: `${rule}:${name}`, perMinute, capacity, isHidden }];
}

function drawsOf(quotas: readonly Quota[], amount: number): Draw[] {
  return quotas.map((quota) => ({
    bucket: quota.bucket,
    costMs: msFor(quota, amount),
    burstMs: msFor(quota, quota.capacity),
  }));
}

function msFor({ perMinute }: Quota, amount: number): number {
  return (amount * MINUTE_MS) / perMinute;
}

/** A long burst can hold more than a minute's worth, but clients expect no more than the limit. */
function levelOf({ perMinute, capacity }: Quota, owedMs: number): RateLevel {
  const held = Math.floor(capacity - (owedMs * perMinute) / MINUTE_MS + ROUNDING_SLACK);
  const amount = Math.min(perMinute, Math.max(0, held));
  return { perMinute, left: { amount, resetMs: Math.max(0, owedMs) } };
}

function tighterOf(one: RateLevel, other: RateLevel): RateLevel {
  const mostOf = ({ left, perMinute }: RateLevel): number => left?.amount ?? perMinute;
  return mostOf(other) < mostOf(one) ? other : one;
}
