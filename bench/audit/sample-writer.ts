import { appendFileSync, closeSync, openSync } from "node:fs";
import { join } from "node:path";
import { systemCodeOf } from "../../proto/input/input-error.ts";
import type { Line } from "./samples.ts";

/** Saves each trial as one line the moment it ends, so that an interruption loses none. */
export class SampleWriter {
  readonly path: string;
  readonly #descriptor: number;

  /** Never replaces an earlier run's samples. */
  static create(folder: string, stem = "samples"): SampleWriter {
    for (let number = 1; ; number++) {
      const name = number === 1 ? `${stem}.jsonl` : `${stem}-${number}.jsonl`;
      try {
        return new SampleWriter(join(folder, name), "ax");
      } catch (error) {
        if (systemCodeOf(error) !== "EEXIST") throw error;
      }
    }
  }

  static resume(path: string): SampleWriter {
    const writer = new SampleWriter(path, "a");
    // An editor may have taken away the last line's end.
    appendFileSync(writer.#descriptor, "\n");
    return writer;
  }

  private constructor(path: string, mode: "a" | "ax") {
    this.path = path;
    this.#descriptor = openSync(path, mode);
  }

  add(line: Line): void {
    appendFileSync(this.#descriptor, `${JSON.stringify(line)}\n`);
  }

  close(): void {
    closeSync(this.#descriptor);
  }
}
