import { randomUUID } from "node:crypto";
import { appendFileSync, openSync, readSync, unlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { InputError, systemCodeOf } from "../../../proto/input/input-error.ts";
import type { Entry } from "./entry.ts";

/** A log that fits is never written to disk. */
const BUFFER_BYTES = 64 * 1024 * 1024;
/** Each takes 20 bytes of memory. */
const MAX_ENTRIES = 50_000_000;

/**
 * Keeps entries so that they can be read in time order, any number of times. Logs come newest
 * first, joined end to end, or in the order that requests ended, and may not fit in memory.
 */
export class Spool {
  readonly #times: number[] = [];
  /** Where each entry starts, and last where the next one will. */
  readonly #offsets = [0];
  readonly #buffer: Buffer;
  #flushedBytes = 0;
  #sizeBytes = 0;
  #file: number | undefined;

  constructor(bufferBytes: number = BUFFER_BYTES) {
    this.#buffer = Buffer.allocUnsafe(bufferBytes);
  }

  add(time: number, entry: Entry): void {
    if (this.#times.length === MAX_ENTRIES)
      throw new InputError(`the log has over ${MAX_ENTRIES} requests; plan from a part of it`);
    const json = JSON.stringify(entry);
    const sizeBytes = Buffer.byteLength(json);
    const heldBytes = this.#sizeBytes - this.#flushedBytes;
    if (heldBytes + sizeBytes <= this.#buffer.length) {
      this.#buffer.write(json, heldBytes);
    } else {
      this.#flush(this.#buffer.subarray(0, heldBytes));
      this.#flush(Buffer.from(json));
    }
    this.#sizeBytes += sizeBytes;
    this.#times.push(time);
    this.#offsets.push(this.#sizeBytes);
  }

  /** Entries with equal times keep the order that they were added in. */
  *inTimeOrder(): Generator<[time: number, entry: Entry]> {
    const timeOf = (index: number): number => this.#times[index] ?? 0;
    const order = Uint32Array.from(this.#times.keys());
    order.sort((a, b) => timeOf(a) - timeOf(b) || a - b);
    for (const index of order) yield [timeOf(index), JSON.parse(this.#jsonOf(index))];
  }

  #jsonOf(index: number): string {
    const [start = 0, end = 0] = this.#offsets.slice(index, index + 2);
    if (this.#file === undefined || start >= this.#flushedBytes)
      return this.#buffer.toString("utf8", start - this.#flushedBytes, end - this.#flushedBytes);
    const bytes = Buffer.allocUnsafe(end - start);
    readSync(this.#file, bytes, 0, bytes.length, start);
    return bytes.toString();
  }

  #flush(bytes: Buffer): void {
    try {
      this.#file ??= openNamelessFile();
      appendFileSync(this.#file, bytes);
    } catch (error) {
      throw new InputError(
        `a log this large needs room in ${tmpdir()} (${systemCodeOf(error)}); set TMPDIR to another folder`,
      );
    }
    this.#flushedBytes += bytes.length;
  }
}

/** With no name, it goes when the process ends, however that happens. */
function openNamelessFile(): number {
  const path = join(tmpdir(), `kvfence-plan-${randomUUID()}`);
  const file = openSync(path, "wx+", 0o600);
  unlinkSync(path);
  return file;
}
