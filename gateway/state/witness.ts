import { accessSync, constants, existsSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { z } from "zod";
import { systemCodeOf } from "../../proto/input-error.ts";
import { readJsonFile } from "../../proto/text-file.ts";
import type { Logger } from "../log.ts";

const FORMAT_VERSION = 1;

const witnessSchema = z.object({
  version: z.literal(FORMAT_VERSION),
  retractions: z.array(z.string()),
});

/** This gateway's own copy of the retractions, without which a wiped store would look like a new one. */
export class Witness {
  readonly retractions: ReadonlySet<string>;
  /** It would have shown any earlier retraction, so an empty store can be believed. */
  readonly isReliable: boolean;
  readonly #path: string | false;
  readonly #log: Logger;
  #savedCount: number;

  constructor(path: string | false, log: Logger) {
    const saved = path === false ? undefined : read(path);
    this.retractions = new Set(saved);
    this.isReliable = path !== false && saved !== undefined && isWritable(dirname(path));
    this.#path = path;
    this.#log = log;
    this.#savedCount = this.retractions.size;
  }

  /** Retractions only ever grow. The file appears with the first one. */
  note(retractions: ReadonlySet<string>): void {
    if (this.#path === false || retractions.size <= this.#savedCount) return;
    const text = JSON.stringify({ version: FORMAT_VERSION, retractions: [...retractions] });
    const draftPath = `${this.#path}.${process.pid}`;
    try {
      writeFileSync(draftPath, `${text}\n`, { mode: 0o600, flush: true });
      renameSync(draftPath, this.#path);
      this.#savedCount = retractions.size;
    } catch (error) {
      const fields = { reason: systemCodeOf(error) };
      if (this.isReliable) this.#log.error(fields, "the witness file cannot be written");
    }
  }
}

/** Nothing if the file is damaged. */
function read(path: string): string[] | undefined {
  try {
    return existsSync(path) ? witnessSchema.parse(readJsonFile(path)).retractions : [];
  } catch {
    return undefined;
  }
}

function isWritable(folder: string): boolean {
  try {
    accessSync(folder, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}
