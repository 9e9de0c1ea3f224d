import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { Clock } from "../../core/clock.ts";
import { Turns } from "../../core/turns.ts";
import type { RecordStore } from "../records/record-store.ts";
import { digestOf, NEVER_MS, type RecordKey, Records } from "../records/records.ts";

/** A gateway that falls further behind reads every record again. */
const MAX_CHANGES = 512;
const KEY = { owner: digestOf(), id: digestOf() };

const journalSchema = z.object({
  /** New whenever the journal may have lost changes. */
  id: z.string(),
  count: z.int(),
  /** The keys of the latest changes, oldest first. */
  latest: z.array(z.string().regex(/^[0-9a-f]{32}:[0-9a-f]{0,32}$/)),
});

/** How far a gateway has followed the journal. */
export interface Position {
  readonly id: string | undefined;
  readonly count: number;
  readonly isSuspect: boolean;
}

/** One small record that says which prefixes changed last, so that a poll reads nothing else. */
export class PrefixJournal {
  readonly #records: Records<z.output<typeof journalSchema>>;
  readonly #unwritten = new Set<string>();
  readonly #writes = new Turns();

  constructor(store: RecordStore | undefined, clock: Clock) {
    const room = { maxCount: 1, whenFull: "refuse" } as const;
    const kind = { name: "prefix-journal", schema: journalSchema, room };
    this.#records = new Records(store, kind, clock);
  }

  /** `keys` is absent if the journal cannot tell what has changed. */
  async since(known: Position | undefined): Promise<{ position: Position; keys?: RecordKey[] }> {
    const { value, isSuspect } = await this.#records.read(KEY);
    const { id, count = 0, latest = [] } = value ?? {};
    const position = { id, count, isSuspect };
    const newCount = count - (known?.count ?? 0);
    const isSame = known !== undefined && known.id === id && known.isSuspect === isSuspect;
    if (!isSame || newCount < 0 || newCount > latest.length) return { position };
    const keys = [...new Set(latest.slice(latest.length - newCount))].map((text) => {
      const [owner = "", id = ""] = text.split(":");
      return { owner, id };
    });
    return { position, keys };
  }

  note({ owner, id }: RecordKey): void {
    this.#unwritten.add(`${owner}:${id}`);
  }

  /** Writes all that has been noted at once. What it fails to write waits for the next call. */
  flush(): Promise<void> {
    return this.#writes.take("", async () => {
      const keys = [...this.#unwritten];
      if (keys.length === 0) return;
      this.#unwritten.clear();
      await this.#append(keys).catch((error) => {
        for (const key of keys) this.#unwritten.add(key);
        throw error;
      });
    });
  }

  async #append(keys: readonly string[]): Promise<void> {
    await this.#records.update(KEY, ({ value, isSuspect }) => {
      const before = value && !isSuspect ? value : { id: randomUUID(), count: 0, latest: [] };
      const latest = [...before.latest, ...keys].slice(-MAX_CHANGES);
      const count = before.count + keys.length;
      return { value: { id: before.id, count, latest }, expiresAtMs: NEVER_MS };
    });
  }
}
