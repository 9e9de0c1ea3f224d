/** About 8 MB. */
const MAX_ENTRIES = 131_072;
/** Finding the largest tenant takes a pass over all of them, so it gives up several entries at once. */
const EVICTION_BATCH = 256;

/**
 * What is known of a mark: a request `ended` there, one `passed` it on its way, or several
 * conversations have `forked` from it.
 */
export const KINDS = ["ended", "passed", "forked"] as const;
export type Kind = (typeof KINDS)[number];

/** A keyed hash of a mark, and its kind and replica packed into one small integer. */
export type Entry = readonly [id: number, value: number];

export function entryOf(id: number, kind: Kind, replicaId: number): Entry {
  return [id, replicaId * KINDS.length + KINDS.indexOf(kind)];
}

/**
 * Where prompts were last sent. When it is full, the tenant that holds the most loses its oldest
 * entries, so no flood costs another tenant its equal share.
 */
export class RouteMemory {
  size = 0;
  readonly #maxEntries: number;
  /** By tenant and id, oldest first. */
  readonly #tenants = new Map<string, Map<number, number>>();

  constructor(maxEntries = MAX_ENTRIES) {
    this.#maxEntries = maxEntries;
  }

  get(tenant: string, id: number): { kind: Kind; replicaId: number } | undefined {
    const value = this.#tenants.get(tenant)?.get(id);
    if (value === undefined) return undefined;
    const kind = KINDS[value % KINDS.length] ?? "passed";
    return { kind, replicaId: Math.floor(value / KINDS.length) };
  }

  set(tenant: string, [id, value]: Entry): void {
    const entries = this.#tenants.get(tenant) ?? new Map<number, number>();
    this.#tenants.set(tenant, entries);
    if (!entries.delete(id)) this.size++;
    entries.set(id, value);
    if (this.size > this.#maxEntries) this.#evict();
  }

  /** Each tenant's newest entries, oldest first. A share that one does not fill goes to the others. */
  newest(maxCount: number): [tenant: string, entries: Entry[]][] {
    const smallestFirst = [...this.#tenants].sort(([, left], [, right]) => left.size - right.size);
    let leftCount = maxCount;
    return smallestFirst.map(([tenant, entries], index) => {
      const count = Math.min(entries.size, Math.floor(leftCount / (smallestFirst.length - index)));
      leftCount -= count;
      return [tenant, [...entries].slice(entries.size - count)];
    });
  }

  #evict(): void {
    const [tenant, entries] = [...this.#tenants].reduce((largest, each) =>
      each[1].size > largest[1].size ? each : largest,
    );
    const keptCount = entries.size - Math.min(EVICTION_BATCH, Math.ceil(entries.size / 8));
    for (const id of entries.keys()) {
      if (entries.size <= keptCount) break;
      entries.delete(id);
      this.size--;
    }
    if (entries.size === 0) this.#tenants.delete(tenant);
  }
}
