import { LRUCache } from "lru-cache";
import type { Entry } from "./entry.ts";

const MAX_CALLERS = 100_000;
const MAX_TENANTS = 10_000;
const BUCKETS_PER_DOUBLING = 64;
/** An opening is no longer than the prompts that hold it, though a few of a tenant's may lack it. */
const OPENING_QUANTILES = [0, 0.1];

/** One way to fill in what a log of lengths leaves out. */
export interface Guess {
  /** The share of the requests that could repeat an earlier turn which do. */
  readonly repeatShare: { readonly inSessions: number; readonly elsewhere: number };
  /** The lengths, rising, at which a tenant's public opening may end. */
  openingOf(tenant: string): readonly number[];
  /** Whether each tenant's opening is a different text. */
  readonly isOpeningPerTenant?: boolean;
}

/** Whether one caller's prompts grow from each to the next, as the turns of a conversation do. */
class Growth {
  readonly #lastTokens = new LRUCache<string, number>({
    maxSize: MAX_CALLERS,
    sizeCalculation: () => 1,
  });
  #pairCount = 0;
  #grownCount = 0;

  /** Unrelated prompts grow half of the time, so only the excess shows conversations. */
  get provenShare(): number {
    const byChance = this.#pairCount / 2 + Math.sqrt(this.#pairCount) / 2;
    return Math.max(0, (this.#grownCount - byChance) / (this.#pairCount / 2 || 1));
  }

  add(caller: string, { promptTokens = 0 }: Entry): void {
    const lastTokens = this.#lastTokens.get(caller);
    this.#lastTokens.set(caller, promptTokens);
    if (lastTokens === undefined) return;
    this.#pairCount++;
    if (promptTokens > lastTokens) this.#grownCount++;
  }
}

/** What lengths alone say of how much prompts share. Takes requests in time order. */
export class LengthEvidence {
  readonly #inSessions = new Growth();
  readonly #ofUsers = new Growth();
  readonly #lengthsOfTenant = new Map<string, Map<number, number>>();

  add(entry: Entry): void {
    const { tenant = "", user, session, promptTokens = 0 } = entry;
    const caller = JSON.stringify([tenant, user, session]);
    if (session !== undefined) this.#inSessions.add(caller, entry);
    else if (user !== undefined) this.#ofUsers.add(caller, entry);

    if (!this.#lengthsOfTenant.has(tenant) && this.#lengthsOfTenant.size < MAX_TENANTS)
      this.#lengthsOfTenant.set(tenant, new Map());
    const lengths = this.#lengthsOfTenant.get(tenant);
    const bucket = Math.floor(BUCKETS_PER_DOUBLING * Math.log2(promptTokens || 1));
    lengths?.set(bucket, (lengths.get(bucket) ?? 0) + 1);
  }

  /** The plan is made from `likely`, and its range from the others. */
  guesses(publicTokens: number | undefined): Record<"least" | "likely" | "most", Guess> {
    const elsewhere = this.#ofUsers.provenShare;
    const given = (): number[] => (publicTokens ? [publicTokens] : []);
    const longest = new Map(
      [...this.#lengthsOfTenant].map(([tenant, lengths]) => [tenant, quantilesOf(lengths)]),
    );
    const isOpeningKnown = publicTokens !== undefined;
    return {
      least: {
        repeatShare: { inSessions: this.#inSessions.provenShare, elsewhere },
        openingOf: given,
      },
      // First turns, and conversations held side by side, hide about half of the growth.
      likely: {
        repeatShare: { inSessions: 1, elsewhere: Math.min(1, 2 * elsewhere) },
        openingOf: given,
      },
      most: {
        repeatShare: { inSessions: 1, elsewhere: 1 },
        openingOf: isOpeningKnown ? given : (tenant) => longest.get(tenant) ?? [],
        isOpeningPerTenant: !isOpeningKnown,
      },
    };
  }
}

function quantilesOf(countByBucket: ReadonlyMap<number, number>): number[] {
  const buckets = [...countByBucket].sort(([left], [right]) => left - right);
  const total = buckets.reduce((sum, [, count]) => sum + count, 0);
  return OPENING_QUANTILES.map((quantile) => {
    let countUpTo = 0;
    for (const [bucket, count] of buckets) {
      countUpTo += count;
      if (countUpTo >= quantile * total) return Math.floor(2 ** (bucket / BUCKETS_PER_DOUBLING));
    }
    return 0;
  });
}
