/** Of each urgency on one replica, besides those of the operator and of tenants with a lane. */
export const MAX_CONCURRENT_WARMUPS = 4;

/** The party of the operator's prefixes. No tenant's name is empty. */
export const OPERATOR = "";

/** A caller is waiting for an urgent warm-up. */
type Urgency = "urgent" | "background";
type Waiting<Item> = Readonly<Record<Urgency, Set<Item>>>;

interface TurnRules<Item> {
  /** Its lane bounds its work, so it neither waits for other parties nor makes them wait. */
  hasLane(party: string): boolean;
  /** Never rejects. */
  run(item: Item): Promise<void>;
}

/** Runs one replica's warm-ups: one at a time for each party, and the parties in turn. */
export class WarmupTurns<Item> {
  readonly #rules: TurnRules<Item>;
  /** The party that has waited longest comes first. */
  readonly #waiting = new Map<string, Waiting<Item>>();
  readonly #running = new Set<string>();
  /** Counted apart, so that a registration waits for no backlog, and starves none. */
  readonly #counts: Record<Urgency, number> = { urgent: 0, background: 0 };
  #isPaused = true;

  constructor(rules: TurnRules<Item>) {
    this.#rules = rules;
  }

  get isPaused(): boolean {
    return this.#isPaused;
  }

  set isPaused(isPaused: boolean) {
    this.#isPaused = isPaused;
    this.#startNext();
  }

  /** An urgent item goes before all of its party's that are not. */
  add(party: string, item: Item, isUrgent = false): void {
    const waiting = this.#waiting.get(party) ?? { urgent: new Set(), background: new Set() };
    this.#waiting.set(party, waiting);
    if (isUrgent) {
      waiting.background.delete(item);
      waiting.urgent.add(item);
    } else if (!waiting.urgent.has(item)) {
      waiting.background.add(item);
    }
    if (!this.#running.has(party)) this.#startNext();
  }

  remove(party: string, item: Item): void {
    const waiting = this.#waiting.get(party);
    if (waiting === undefined) return;
    waiting.urgent.delete(item);
    waiting.background.delete(item);
    if (waiting.urgent.size + waiting.background.size === 0) this.#waiting.delete(party);
  }

  #startNext(): void {
    if (this.#isPaused) return;
    for (const [party, waiting] of this.#waiting) {
      if (this.#running.has(party)) continue;
      const urgency = waiting.urgent.size > 0 ? "urgent" : "background";
      const isCounted = party !== OPERATOR && !this.#rules.hasLane(party);
      if (isCounted && this.#counts[urgency] >= MAX_CONCURRENT_WARMUPS) continue;
      const [item] = waiting[urgency];
      if (item !== undefined) void this.#run(party, item, isCounted ? urgency : undefined);
    }
  }

  async #run(party: string, item: Item, countedAs: Urgency | undefined): Promise<void> {
    this.remove(party, item);
    this.#running.add(party);
    if (countedAs) this.#counts[countedAs]++;
    await this.#rules.run(item);
    this.#running.delete(party);
    if (countedAs) this.#counts[countedAs]--;
    const waiting = this.#waiting.get(party);
    if (waiting && this.#waiting.delete(party)) this.#waiting.set(party, waiting);
    this.#startNext();
  }
}
