import { accessSync, constants, existsSync, readdirSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { threadId } from "node:worker_threads";
import { z } from "zod";
import { InputError, systemCodeOf } from "../../proto/input/input-error.ts";
import { readJsonFile } from "../../proto/input/text-file.ts";
import type { Logger } from "../core/log.ts";

const FORMAT_VERSION = 1;

const DEFAULT_NAME = /^kvfence-witness-\w+\.json$/;

const witnessSchema = z.object({
  version: z.literal(FORMAT_VERSION),
  retractions: z.array(z.string()),
});

/** This gateway's own copy of the retractions, without which a wiped store would look like a new one. */
export class Witness {
  readonly retractions: ReadonlySet<string>;
  /** Why it might not know of an earlier retraction. With none, an empty store can be believed. */
  readonly blindSpot: string | undefined;
  readonly #path: string | false;
  readonly #log: Logger;
  #savedCount: number;

  /** Throws an InputError for a file that is not a witness, which must not be written over. */
  constructor(path: string | false, log: Logger) {
    this.retractions = new Set(path !== false && existsSync(path) ? read(path) : []);
    this.blindSpot = path === false ? "witness is false" : blindSpotOf(path);
    this.#path = path;
    this.#log = log;
    this.#savedCount = this.retractions.size;
  }

  /** Whether a record that never expires is known to have existed. `id` is safe in a path. */
  hasSeen(id: string): boolean {
    return this.#path !== false && existsSync(`${this.#path}.${id}.seen`);
  }

  /** An empty file for each, so that threads need not agree on one list. */
  noteSeen(id: string): void {
    if (this.#path === false || this.hasSeen(id)) return;
    try {
      writeFileSync(`${this.#path}.${id}.seen`, "", { mode: 0o600, flush: true });
    } catch (error) {
      this.#warn(error);
    }
  }

  /** Retractions only ever grow. The file appears with the first one. */
  note(retractions: ReadonlySet<string>): void {
    if (this.#path === false || retractions.size <= this.#savedCount) return;
    const text = JSON.stringify({ version: FORMAT_VERSION, retractions: [...retractions] });
    const draftPath = `${this.#path}.${process.pid}.${threadId}`;
    try {
      writeFileSync(draftPath, `${text}\n`, { mode: 0o600, flush: true });
      renameSync(draftPath, this.#path);
      this.#savedCount = retractions.size;
    } catch (error) {
      this.#warn(error);
    }
  }

  #warn(error: unknown): void {
    const fields = { path: this.#path, reason: systemCodeOf(error) };
    this.#log.warn(fields, "the witness file cannot be written");
  }
}

function read(path: string): string[] {
  try {
    return witnessSchema.parse(readJsonFile(path)).retractions;
  } catch {
    throw new InputError(
      `${path}: this witness file is damaged, or from a newer kvfence. Restore it, or check that ` +
        "the state store has every retraction and then delete it.",
    );
  }
}

function blindSpotOf(path: string): string | undefined {
  const folder = dirname(path);
  try {
    accessSync(folder, constants.W_OK);
    const hasSibling =
      !existsSync(path) && readdirSync(folder).some((name) => DEFAULT_NAME.test(name));
    return hasSibling ? `${folder} has the witness of another store` : undefined;
  } catch (error) {
    return `${path} cannot be written (${systemCodeOf(error)})`;
  }
}
