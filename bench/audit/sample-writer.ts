import { appendFileSync, closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { systemCodeOf } from "../../proto/input/input-error.ts";
import type { Header, Trial } from "./samples.ts";

/** Saves each trial as one line the moment it ends, so that an interruption loses none. */
export class SampleWriter {
  readonly path: string;
  readonly #descriptor: number;

  /** Never replaces an earlier run's samples. */
  constructor(folder: string, header: Header) {
    for (let number = 1; ; number++) {
      this.path = join(folder, number === 1 ? "samples.jsonl" : `samples-${number}.jsonl`);
      try {
        this.#descriptor = openSync(this.path, "ax");
        break;
      } catch (error) {
        if (systemCodeOf(error) !== "EEXIST") throw error;
      }
    }
    this.add(header);
  }

  add(line: Header | Trial): void {
    appendFileSync(this.#descriptor, `${JSON.stringify(line)}\n`);
  }

  close(): void {
    closeSync(this.#descriptor);
  }
}
