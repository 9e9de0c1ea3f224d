import { randomUUID } from "node:crypto";
import { mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { parseJson } from "../../../proto/support/json.ts";
import type { Clock } from "../../core/clock.ts";
import { addTo, type Counts, isNothing } from "../../usage/counts.ts";
import { HOLD_LEASE_MS, type Rows } from "../../usage/usage-store.ts";
import { ifMissing } from "../stamped-file.ts";
import { rowsSchema } from "./journal.ts";

const fileSchema = z.object({ rows: rowsSchema });

/** A file for each gateway that has something set aside. One that stops changing was left by a crash. */
export class FolderHolds {
  readonly #folder: string;
  readonly #clock: Clock;
  readonly #name = `${randomUUID()}.json`;
  readonly #own = new Map<string, Counts>();
  #writeCount = 0;
  #seen = new Map<string, { readonly text: string; readonly sinceMs: number }>();

  constructor(folder: string, clock: Clock) {
    this.#folder = folder;
    this.#clock = clock;
  }

  async exchange(own: Rows): Promise<Map<string, Counts>> {
    for (const [id, counts] of own) {
      if (isNothing(counts)) this.#own.delete(id);
      else this.#own.set(id, counts);
    }
    if (own.size > 0) await this.#publish();

    const sums = new Map<string, Counts>();
    for (const text of await this.#liveTexts()) {
      const rows = fileSchema.safeParse(parseJson(text)).data?.rows ?? [];
      for (const [id, counts] of rows) if (own.has(id)) addTo(sums, id, counts);
    }
    return sums;
  }

  /** It means nothing after a crash, so it need not reach the disk. */
  async #publish(): Promise<void> {
    const path = join(this.#folder, this.#name);
    if (this.#own.size === 0) return rm(path, { force: true });
    const text = JSON.stringify({ write: ++this.#writeCount, rows: [...this.#own] });
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    await writeFile(`${path}.draft`, text, { mode: 0o600 });
    await rename(`${path}.draft`, path);
  }

  async #liveTexts(): Promise<string[]> {
    const before = this.#seen;
    const seen: typeof before = new Map();
    for (const name of (await readdir(this.#folder).catch(ifMissing)) ?? []) {
      if (name === this.#name || !name.endsWith(".json")) continue;
      const path = join(this.#folder, name);
      const text = await readFile(path, "utf8").catch(ifMissing);
      if (text === undefined) continue;
      const last = before.get(name);
      const sinceMs = last?.text === text ? last.sinceMs : this.#clock.nowMs();
      if (this.#clock.nowMs() - sinceMs > HOLD_LEASE_MS) await rm(path, { force: true });
      else seen.set(name, { text, sinceMs });
    }
    this.#seen = seen;
    return Array.from(seen.values(), ({ text }) => text);
  }
}
