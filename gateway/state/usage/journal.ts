import { randomUUID } from "node:crypto";
import { type BigIntStats, constants, createReadStream } from "node:fs";
import { appendFile, mkdir, rename, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import { parseJson } from "../../../proto/support/json.ts";
import { GatewayError } from "../../core/errors.ts";
import { addTo, type Counts } from "../../usage/counts.ts";
import type { Rows } from "../../usage/usage-store.ts";

export const JOURNAL_EXTENSION = ".jsonl";
/** A journal is written anew once it has twice the rows that it needs, and this many more. */
const SPARE_ROWS = 1000;
/** Read again each time, to tell a file that has grown from one that was replaced. */
const OVERLAP_BYTES = 256;
/** Without O_CREAT, a file that has gone is noticed, and written whole. */
const APPEND_TO_EXISTING = constants.O_WRONLY | constants.O_APPEND;

export const rowsSchema = z.array(z.tuple([z.string(), z.array(z.number())]));

/**
 * What one process has counted in one table. Each line has the new totals of the rows that changed,
 * so a row's last line is the one that counts, and writing a line again counts nothing twice.
 */
export class JournalWriter {
  readonly #folder: string;
  readonly #path: string;
  readonly #rows = new Map<string, Counts>();
  /** Absent while the file may be missing, or end in a torn line. */
  #writtenRows: number | undefined;

  constructor(folder: string) {
    this.#folder = folder;
    this.#path = join(folder, randomUUID() + JOURNAL_EXTENSION);
  }

  count(rows: Rows): void {
    for (const [id, counts] of rows) addTo(this.#rows, id, counts);
  }

  async save(ids: readonly string[]): Promise<void> {
    const writtenRows = this.#writtenRows ?? Number.POSITIVE_INFINITY;
    this.#writtenRows = undefined;
    if (writtenRows > 2 * this.#rows.size + SPARE_ROWS) {
      await this.#rewrite();
      this.#writtenRows = this.#rows.size;
    } else {
      await appendFile(this.#path, this.#lineOf(ids), { flag: APPEND_TO_EXISTING, flush: true });
      this.#writtenRows = writtenRows + ids.length;
    }
  }

  async #rewrite(): Promise<void> {
    const draftPath = `${this.#path}.draft`;
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    try {
      const line = this.#lineOf([...this.#rows.keys()]);
      await writeFile(draftPath, line, { mode: 0o600, flush: true });
      await rename(draftPath, this.#path);
    } catch (error) {
      await rm(draftPath, { force: true });
      throw error;
    }
  }

  #lineOf(ids: readonly string[]): string {
    return `${JSON.stringify(ids.map((id) => [id, this.#rows.get(id)]))}\n`;
  }
}

/** Follows one process's file, and parses only what it has gained. A file of version 1 is one list. */
export class JournalReader {
  rows = new Map<string, Counts>();
  readonly #path: string;
  #head: string | undefined;
  #inode: bigint | undefined;
  /** The end of the last whole line that was read, and the bytes before that. */
  #offset = 0;
  #overlap = Buffer.alloc(0);

  constructor(path: string) {
    this.#path = path;
  }

  async hasChanged(): Promise<boolean> {
    return headOf(await stat(this.#path, { bigint: true })) !== this.#head;
  }

  async catchUp(): Promise<void> {
    const stats = await stat(this.#path, { bigint: true });
    if (!stats.isFile()) throw this.#damaged();
    const gained = stats.ino === this.#inode ? await this.#gainedBytes() : undefined;
    [this.#head, this.#inode] = [undefined, undefined];
    if (gained === undefined) await this.#readWhole();
    else this.#takeLines(gained);
    [this.#head, this.#inode] = [headOf(stats), stats.ino];
  }

  /** Nothing if the file is no longer the one that was read. */
  async #gainedBytes(): Promise<Buffer | undefined> {
    const { length } = this.#overlap;
    if (length === 0) return undefined;
    const bytes = await buffer(createReadStream(this.#path, { start: this.#offset - length }));
    return bytes.subarray(0, length).equals(this.#overlap) ? bytes.subarray(length) : undefined;
  }

  async #readWhole(): Promise<void> {
    const bytes = await buffer(createReadStream(this.#path));
    [this.rows, this.#offset, this.#overlap] = [new Map(), 0, Buffer.alloc(0)];
    if (!this.#path.endsWith(JOURNAL_EXTENSION)) {
      if (!this.#take(bytes.toString())) throw this.#damaged();
      return;
    }
    this.#takeLines(bytes);
    // The first line appears whole or not at all.
    if (this.rows.size === 0) throw this.#damaged();
  }

  #takeLines(bytes: Buffer): void {
    const lines = bytes.toString().split("\n");
    const unfinished = lines.pop() ?? "";
    for (const line of lines) if (line.trim() !== "" && !this.#take(line)) throw this.#damaged();
    // It may be half written, or torn by a crash before it was acknowledged.
    if (!this.#take(unfinished) && !/^(\[|\0|$)/.test(unfinished.trim())) throw this.#damaged();

    const whole = bytes.subarray(0, bytes.lastIndexOf("\n") + 1);
    this.#offset += whole.length;
    const recent = Buffer.concat([this.#overlap, whole.subarray(-OVERLAP_BYTES)]);
    this.#overlap = recent.subarray(-OVERLAP_BYTES);
  }

  #take(text: string): boolean {
    const rows = rowsSchema.safeParse(parseJson(text.trim())).data;
    for (const [id, counts] of rows ?? []) this.rows.set(id, counts);
    return rows !== undefined;
  }

  #damaged(): GatewayError {
    const message = `${this.#path} is damaged. Restore it, or delete it.`;
    return new GatewayError("state_unavailable", message);
  }
}

function headOf({ ino, size, ctimeNs }: BigIntStats): string {
  return `${ino} ${size} ${ctimeNs}`;
}
