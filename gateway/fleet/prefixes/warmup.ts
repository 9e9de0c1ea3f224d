import { derive } from "../../../kvcache/derive.ts";
import { CALENDAR } from "../../core/calendar.ts";
import type { Holding, PrefixHolder } from "../../engines/prefix-holder.ts";
import { notReady } from "../../engines/replica.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import { digestOf } from "../../state/records/records.ts";
import { EMBEDDED_URL } from "../replica-set.ts";
import { scheduled } from "./scheduled-work.ts";
import type { Site } from "./site.ts";

/** One turn of a prefix on a replica. */
export interface Warmup {
  readonly prefix: Prefix;
  readonly holder: PrefixHolder;
  readonly site: Site;
  readonly signal: AbortSignal;
  /** False once the prefix has been removed, which may happen while it waits for its lane. */
  isWanted(): boolean;
}

export function hold(warmup: Warmup): Promise<Holding> {
  const { prefix, holder, signal } = warmup;
  return send(warmup, () => holder.hold(prefix, signal));
}

/** For an engine that does not pin, where a renewal is a request like the first. */
export function sendAgain(warmup: Warmup): Promise<Holding> {
  const { prefix, holder, signal } = warmup;
  return send(warmup, async () => {
    const renewed = await holder.renew([prefix], signal);
    return renewed.get(prefix.id) ?? holder.hold(prefix, signal);
  });
}

/** Every gateway finds a restarted engine cold at once. One pins each prefix, and the rest find it. */
export async function pinOnce(warmup: Warmup): Promise<Holding> {
  const { prefix, holder, site, signal } = warmup;
  const { histories, load, secret, limits } = site;
  const find = async (): Promise<Holding | undefined> => {
    const found = (await holder.renew([prefix], signal)).get(prefix.id);
    return found && { ...found, computedTokens: 0 };
  };
  const askedAtMs = CALENDAR.nowMs();
  let holding = await find();
  if (holding === undefined && load.address.url !== EMBEDDED_URL) {
    const run = async (): Promise<boolean> => {
      holding = (await find()) ?? (await hold(warmup));
      return true;
    };
    // Under an owner of their own, these records displace no probe's result.
    const owner = digestOf("prefixes", load.queueName);
    const key = { owner, id: derive(secret, "warm-up", [prefix.id]).slice(0, 32) };
    const maxWaitMs = limits.firstTokenTimeoutMs / 2;
    await histories.work?.once(
      { key, maxWaitMs, accepts: ({ endedAtMs }) => endedAtMs >= askedAtMs, run },
      signal,
    );
    if (histories.work) holding ??= await find();
  }
  return holding ?? hold(warmup);
}

function send(
  { prefix, site, signal, isWanted }: Warmup,
  call: () => Promise<Holding>,
): Promise<Holding> {
  return scheduled(prefix, site, signal, () => (isWanted() ? call() : Promise.reject(notReady())));
}
