import { appendFileSync, mkdirSync, statSync } from "node:fs";
import { appendFile, rename } from "node:fs/promises";
import { dirname } from "node:path";
import { InputError, systemCodeOf } from "../../proto/input/input-error.ts";
import { within } from "../core/deadline.ts";
import type { Logger } from "../core/log.ts";
import type { RequestRecord } from "./request-record.ts";
import { traceRecordOf } from "./trace-record.ts";

const MAX_QUEUED_BYTES = 4 * 1024 * 1024;
const FLUSH_DEADLINE_MS = 5000;
const OWNER_ONLY = { mode: 0o600 };

/**
 * Appends records to a file, which becomes `<file>.1` when it holds half of the bound. A slow or
 * full disk costs records, never requests.
 */
export class TraceWriter {
  readonly #path: string;
  readonly #maxFileBytes: number;
  readonly #secret: string;
  readonly #log: Logger;
  #fileBytes: number;
  #queuedBytes = 0;
  #writing = Promise.resolve();
  #isLosing = false;

  constructor(
    { file, maxBytes }: { readonly file: string; readonly maxBytes: number },
    secret: string,
    log: Logger,
  ) {
    this.#secret = secret;
    this.#path = file;
    this.#maxFileBytes = maxBytes / 2;
    this.#log = log;
    try {
      mkdirSync(dirname(file), { recursive: true });
      appendFileSync(file, "", OWNER_ONLY);
      this.#fileBytes = statSync(file).size;
    } catch (error) {
      throw new InputError(`trace.file: ${file} cannot be written (${systemCodeOf(error)})`);
    }
  }

  /** Only requests that were answered in full, with their usage, are traced. */
  add({ job, meter, failure, replyText = "", durationMs = 0 }: Partial<RequestRecord>): void {
    if (failure || job === undefined || meter?.usage === undefined) return;
    const arrivedAtMs = Math.round(Date.now() - durationMs);
    const record = traceRecordOf(this.#secret, { job, arrivedAtMs, replyText, usage: meter.usage });
    const line = Buffer.from(`${JSON.stringify(record)}\n`);
    if (line.length > this.#maxFileBytes || this.#queuedBytes + line.length > MAX_QUEUED_BYTES) {
      this.#lose("no room");
      return;
    }
    this.#queuedBytes += line.length;
    this.#writing = this.#writing.then(() => this.#write(line));
  }

  /** Waits for the queued records, but not for a disk that has stopped answering. */
  flush(): Promise<void> {
    return within(FLUSH_DEADLINE_MS, this.#writing).catch(() => this.#lose("the disk is too slow"));
  }

  async #write(line: Buffer): Promise<void> {
    try {
      if (this.#fileBytes + line.length > this.#maxFileBytes) {
        await rename(this.#path, `${this.#path}.1`).catch((error) => {
          // The operator has taken the file away, which makes room too.
          if (systemCodeOf(error) !== "ENOENT") throw error;
        });
        this.#fileBytes = 0;
      }
      this.#fileBytes += line.length;
      await appendFile(this.#path, line, OWNER_ONLY);
      this.#isLosing = false;
    } catch (error) {
      this.#lose(systemCodeOf(error));
    } finally {
      this.#queuedBytes -= line.length;
    }
  }

  #lose(reason: string | undefined): void {
    if (!this.#isLosing) this.#log.warn({ reason }, "the trace is losing records");
    this.#isLosing = true;
  }
}
