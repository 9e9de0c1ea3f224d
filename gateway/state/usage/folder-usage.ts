import { readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { systemCodeOf } from "../../../proto/input/input-error.ts";
import { CALENDAR } from "../../core/calendar.ts";
import { type Clock, SYSTEM_CLOCK } from "../../core/clock.ts";
import { Turns } from "../../core/turns.ts";
import { addTo, type Counts } from "../../usage/counts.ts";
import { endOfTable } from "../../usage/periods.ts";
import type { Batch, Rows, UsageStore } from "../../usage/usage-store.ts";
import { FolderHolds } from "./folder-holds.ts";
import { JOURNAL_EXTENSION, JournalReader, JournalWriter } from "./journal.ts";

type Readers = Map<string, JournalReader>;

/**
 * A folder for each table, and in it a journal for each process that counted then. No two write one
 * file, so gateways on one machine need no lock. The files of version 1 are read where they lie.
 */
export class FolderUsage implements UsageStore {
  readonly #folder: string;
  readonly #formats: readonly { readonly folder: string; readonly extension: string }[];
  readonly #holds: FolderHolds;
  readonly #writers = new Map<string, JournalWriter>();
  /** Of the tables that budgets read, by each file's path. */
  readonly #followed = new Map<string, Readers>();
  /** Work that has run past its deadline may still be going on, so each waits for the last. */
  readonly #turns = new Turns();
  #lastBatch: Batch | undefined;

  constructor(stateFolder: string, clock: Clock = SYSTEM_CLOCK) {
    this.#folder = join(stateFolder, "usage-v2");
    this.#formats = [
      { folder: join(stateFolder, "usage-v1"), extension: ".json" },
      { folder: this.#folder, extension: JOURNAL_EXTENSION },
    ];
    this.#holds = new FolderHolds(join(this.#folder, "in-flight"), clock);
  }

  add(batch: Batch): Promise<void> {
    return this.#turns.take("writes", () => this.#write(batch));
  }

  read(table: string, ids?: readonly string[]): Promise<Map<string, Counts>> {
    return this.#turns.take(table, async () => {
      const readers = await this.#catchUp(table);
      if (ids !== undefined) this.#followed.set(table, readers);
      const sums = new Map<string, Counts>();
      for (const { rows } of readers.values()) {
        for (const id of ids ?? rows.keys()) {
          const counts = rows.get(id);
          if (counts !== undefined) addTo(sums, id, counts);
        }
      }
      return sums;
    });
  }

  exchangeHolds(own: Rows): Promise<Map<string, Counts>> {
    return this.#turns.take("holds", () => this.#holds.exchange(own));
  }

  async sweep(beforeMs: number): Promise<void> {
    const isOver = (table: string): boolean => endOfTable(table) < CALENDAR.nowMs();
    for (const table of this.#followed.keys()) if (isOver(table)) this.#followed.delete(table);
    for (const table of this.#writers.keys()) {
      // The last batch may be sent again.
      if (isOver(table) && !this.#lastBatch?.additions.has(table)) this.#writers.delete(table);
    }
    for (const { folder } of this.#formats) {
      for (const table of await namesIn(folder)) {
        if (!(endOfTable(table) < beforeMs)) continue;
        await rm(join(folder, table), { recursive: true, force: true });
      }
    }
  }

  async #write(batch: Batch): Promise<void> {
    const isNew = batch.sequence > (this.#lastBatch?.sequence ?? 0);
    this.#lastBatch = batch;
    const saves = Array.from(batch.additions, ([table, rows]) => {
      const writer = this.#writers.get(table) ?? new JournalWriter(join(this.#folder, table));
      this.#writers.set(table, writer);
      if (isNew) writer.count(rows);
      return writer.save([...rows.keys()]);
    });
    await Promise.allSettled(saves);
    await Promise.all(saves);
  }

  async #catchUp(table: string): Promise<Readers> {
    const readers: Readers = new Map();
    for (const { folder, extension } of this.#formats) {
      for (const name of await namesIn(join(folder, table))) {
        if (!name.endsWith(extension)) continue;
        const path = join(folder, table, name);
        readers.set(path, this.#followed.get(table)?.get(path) ?? new JournalReader(path));
      }
    }
    const all = [...readers.values()];
    const changes = await Promise.all(all.map((reader) => reader.hasChanged()));
    for (const reader of all.filter((_, index) => changes[index])) await reader.catchUp();
    return readers;
  }
}

function namesIn(folder: string): Promise<string[]> {
  return readdir(folder).catch((error) =>
    systemCodeOf(error) === "ENOENT" ? [] : Promise.reject(error),
  );
}
