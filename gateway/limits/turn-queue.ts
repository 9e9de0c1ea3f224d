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

  /**
   * The item that should give way to one more from `party`: the newest of a tenant that would still
   * have more than its own, or else of such a party within its tenant.
   */
  displacedBy(tenant: string, party: string): Item | undefined {
    const own = this.#tenants.get(tenant);
    const larger = largestOf(this.#tenants.values(), sizeOfAll, sizeOfAll(own) + 1);
    const sizeToBeat = larger ? 0 : this.sizeOf(tenant, party) + 1;
    const busiest = largestOf((larger ?? own)?.values() ?? [], ({ size }) => size, sizeToBeat);
    return busiest && [...busiest].at(-1);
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

function largestOf<Group>(
  groups: Iterable<Group>,
  sizeOf: (group: Group) => number,
  sizeToBeat: number,
): Group | undefined {
  let largest: Group | undefined;
  let largestSize = sizeToBeat;
  for (const group of groups) {
    const size = sizeOf(group);
    if (size > largestSize) [largest, largestSize] = [group, size];
  }
  return largest;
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
