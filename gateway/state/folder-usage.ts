import { randomUUID } from "node:crypto";
import { mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { systemCodeOf } from "../../proto/input/input-error.ts";
import { parseJson } from "../../proto/support/json.ts";
import { GatewayError } from "../core/errors.ts";
import { addTo, type Counts } from "../usage/counts.ts";
import { endOf, HOUR_MS } from "../usage/periods.ts";
import { type Batch, USAGE_FORMAT, type UsageStore } from "../usage/usage-store.ts";

const fileSchema = z.array(z.tuple([z.string(), z.array(z.number())]));

/** What this process has counted in one period. */
interface Share {
  readonly name: string;
  readonly rows: Map<string, Counts>;
}

/**
 * A folder for each period, and in it a file for each process that counted then. No two write one
 * file, so gateways on one machine need no lock, and writing a file again counts nothing twice.
 */
export class FolderUsage implements UsageStore {
  readonly #folder: string;
  readonly #shares = new Map<string, Share>();
  #sequence = 0;
  #sweptAtMs = 0;
  #lastWrite: Promise<unknown> = Promise.resolve();

  constructor(stateFolder: string) {
    this.#folder = join(stateFolder, `usage-${USAGE_FORMAT}`);
  }

  /** A write that has run past its deadline may still be going on, so each waits for the last. */
  add(batch: Batch): Promise<void> {
    const write = this.#lastWrite.then(() => this.#write(batch));
    this.#lastWrite = write.catch(() => {});
    return write;
  }

  async read(period: string, ids?: readonly string[]): Promise<Map<string, Counts>> {
    const sums = new Map<string, Counts>();
    const folder = join(this.#folder, period);
    for (const name of (await namesIn(folder)).filter((each) => each.endsWith(".json"))) {
      const rows = fileSchema.safeParse(
        parseJson((await readFile(join(folder, name), "utf8")).trim()),
      ).data;
      if (rows === undefined) {
        throw new GatewayError(
          "state_unavailable",
          `${join(folder, name)} is damaged. Restore it, or delete it.`,
        );
      }
      for (const [id, counts] of rows) if (ids?.includes(id) ?? true) addTo(sums, id, counts);
    }
    return sums;
  }

  async #write({ sequence, additions, retentionMs }: Batch): Promise<void> {
    const isNew = sequence > this.#sequence;
    this.#sequence = sequence;
    const shares = [...additions].map(([period, rows]) => {
      const share = this.#shares.get(period) ?? { name: `${randomUUID()}.json`, rows: new Map() };
      this.#shares.set(period, share);
      if (isNew) for (const [id, counts] of rows) addTo(share.rows, id, counts);
      return { period, ...share };
    });
    for (const { period, name, rows } of shares) {
      const path = join(this.#folder, period, name);
      await mkdir(join(this.#folder, period), { recursive: true, mode: 0o700 });
      await writeFile(`${path}.draft`, JSON.stringify([...rows]), { mode: 0o600, flush: true });
      await rename(`${path}.draft`, path);
    }
    if (Date.now() - this.#sweptAtMs > HOUR_MS) await this.#sweep(additions, retentionMs);
  }

  /** The batch's own periods stay in memory, since it may be sent again. */
  async #sweep(additions: Batch["additions"], retentionMs: number): Promise<void> {
    const nowMs = Date.now();
    this.#sweptAtMs = nowMs;
    for (const period of this.#shares.keys()) {
      if (endOf(period) < nowMs && !additions.has(period)) this.#shares.delete(period);
    }
    for (const period of await namesIn(this.#folder)) {
      if (endOf(period) + retentionMs < nowMs)
        await rm(join(this.#folder, period), { recursive: true, force: true });
    }
  }
}

function namesIn(folder: string): Promise<string[]> {
  return readdir(folder).catch((error) =>
    systemCodeOf(error) === "ENOENT" ? [] : Promise.reject(error),
  );
}
