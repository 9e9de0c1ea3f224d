import { CALENDAR } from "../core/calendar.ts";
import type { Allowance } from "./allowances.ts";
import { type Counts, largerOf, NO_COUNTS, sumOf } from "./counts.ts";
import { SPANS, type Span, totalsAt } from "./periods.ts";
import type { UsageStore } from "./usage-store.ts";

/** One that is forgotten is read from the store again. */
const MAX_ROWS = 100_000;

/** The least that each holder is known to have spent. It never falls, even if the store is wiped. */
export class Spending {
  readonly #store: UsageStore;
  readonly #tables = new Map<Span, { name: string; rows: Map<string, Counts> }>();

  constructor(store: UsageStore) {
    this.#store = store;
  }

  of({ span, id }: Allowance): Counts {
    return this.#tableOf(span).rows.get(id) ?? NO_COUNTS;
  }

  add({ span, id }: Allowance, counts: Counts): void {
    const { rows } = this.#tableOf(span);
    rows.set(id, sumOf(rows.get(id), counts));
  }

  /** With `triesAll`, it also tries a table that none of these needs. */
  async refresh(allowances: readonly Allowance[], triesAll: boolean): Promise<void> {
    const readings = SPANS.map(async (span) => {
      const ids = new Set(allowances.filter((each) => each.span === span).map(({ id }) => id));
      if (ids.size === 0 && !triesAll) return;
      const { name, rows } = this.#tableOf(span);
      for (const [id, counts] of await this.#store.read(name, [...ids])) {
        rows.set(id, largerOf(rows.get(id) ?? NO_COUNTS, counts));
      }
      for (const id of rows.keys()) {
        if (rows.size <= MAX_ROWS) break;
        if (!ids.has(id)) rows.delete(id);
      }
    });
    await Promise.all(readings);
  }

  #tableOf(span: Span): { name: string; rows: Map<string, Counts> } {
    const name = totalsAt(CALENDAR.nowMs(), span);
    const known = this.#tables.get(span);
    const table = known?.name === name ? known : { name, rows: new Map() };
    this.#tables.set(span, table);
    return table;
  }
}
