/** Serves tenants in turn, and each tenant's parties in turn, however much any one has queued. */
export class FairQueue<Item> {
  /** A map keeps its order of insertion, so going to the back is deleting and setting again. */
  readonly #tenants = new Map<string, Map<string, Set<Item>>>();
  #size = 0;

  get size(): number {
    return this.#size;
  }

  sizeOf(tenant: string, party: string): number {
    return this.#tenants.get(tenant)?.get(party)?.size ?? 0;
  }

  add(tenant: string, party: string, item: Item): void {
    const parties = this.#tenants.get(tenant) ?? new Map<string, Set<Item>>();
    const items = parties.get(party) ?? new Set();
    this.#tenants.set(tenant, parties.set(party, items.add(item)));
    this.#size++;
  }

  remove(tenant: string, party: string, item: Item): void {
    const parties = this.#tenants.get(tenant);
    const items = parties?.get(party);
    if (!items?.delete(item)) return;
    this.#size--;
    if (items.size === 0) parties?.delete(party);
    if (parties?.size === 0) this.#tenants.delete(tenant);
  }

  /** The last item of the busiest party of the busiest tenant, if that has more than `tenant` would. */
  newestOfLargerThan(tenant: string): Item | undefined {
    let largest: Set<Item>[] = [];
    let sizeToBeat = sizeOfAll(this.#tenants.get(tenant)) + 1;
    for (const parties of this.#tenants.values()) {
      const size = sizeOfAll(parties);
      if (size > sizeToBeat) [largest, sizeToBeat] = [[...parties.values()], size];
    }
    const [busiest = []] = largest.sort((left, right) => right.size - left.size);
    return [...busiest].at(-1);
  }

  /** The oldest item of the next party whose turn it is, among those that `mayRun`. */
  take(mayRun: (party: string) => boolean = () => true): Item | undefined {
    for (const [tenant, parties] of this.#tenants) {
      for (const [party, [item]] of parties) {
        if (item === undefined || !mayRun(party)) continue;
        this.remove(tenant, party, item);
        sendToBack(parties, party);
        sendToBack(this.#tenants, tenant);
        return item;
      }
    }
    return undefined;
  }
}

function sizeOfAll(parties: ReadonlyMap<string, ReadonlySet<unknown>> | undefined): number {
  let size = 0;
  for (const items of parties?.values() ?? []) size += items.size;
  return size;
}

function sendToBack<Value>(queue: Map<string, Value>, key: string): void {
  const value = queue.get(key);
  if (value === undefined) return;
  queue.delete(key);
  queue.set(key, value);
}
