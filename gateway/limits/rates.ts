import type { Limits } from "../../proto/config/limits.ts";
import type { Rate } from "../../proto/config/rates.ts";
import type { Clock } from "../core/clock.ts";
import { within } from "../core/deadline.ts";
import { GatewayError } from "../core/errors.ts";
import type { Caller } from "../identity/caller.ts";
import { type Draw, type DrawAll, LocalBuckets } from "./buckets.ts";
import { type Commons, ONE_THREAD } from "./commons.ts";

export type Unit = "requests" | "tokens";

/** One rate that applies to a caller. */
export interface Quota {
  readonly rule: `${"key" | "tenant"}_${Unit}` | "server_calls" | "prefix_changes" | "stored_bytes";
  readonly bucket: string;
  readonly perMinute: number;
  /** The most that its bucket holds. */
  readonly capacity: number;
}

const MINUTE_MS = 60_000;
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
  readonly #shared: DrawAll<Promise<number>> | undefined;
  #sharedRestsUntilMs = 0;

  constructor(
    limits: Limits,
    shared: DrawAll<Promise<number>> | undefined,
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

  quotasOf({ identity: { tenant }, policy, keyId }: Caller, unit: Unit): Quota[] {
    const tenantRate = this.#tenantRates.get(tenant) ?? this.#usualRate;
    return [
      ...quotaOf("key", keyId, policy.rate, unit),
      ...quotaOf("tenant", tenant, tenantRate, unit),
    ];
  }

  /** Throws a 429 if any of the quotas lacks `amount` now, and takes from none of them then. */
  async take(quotas: readonly Quota[], amount: number): Promise<void> {
    const retryAfterMs = await this.#draw(drawsOf(quotas, amount), false);
    if (retryAfterMs === 0) return;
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

  async #draw(draws: readonly Draw[], mayOverdraw: boolean): Promise<number> {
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
): Quota[] {
  const perMinute = rate?.[`${unit}PerMinute`];
  if (rate === undefined || perMinute === undefined) return [];
  const rule = `${holder}_${unit}` as const;
  const capacity = Math.max(1, (perMinute * rate.burstSeconds) / 60);
  return [{ rule, bucket: `${rule}:${name}`, perMinute, capacity }];
}

function drawsOf(quotas: readonly Quota[], amount: number): Draw[] {
  return quotas.map(({ bucket, perMinute, capacity }) => ({
    bucket,
    costMs: (amount * MINUTE_MS) / perMinute,
    burstMs: (capacity * MINUTE_MS) / perMinute,
  }));
}
