import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { InputError } from "../../proto/input/input-error.ts";
import { packageFile } from "../../proto/support/package-files.ts";
import type { Timing } from "./asking.ts";

/** Python's transformers on the same model, idle between measurements. */
export interface Baseline {
  readonly version: string;
  measure(promptTokens: number, outputTokens: number): Promise<Timing>;
  stop(): void;
}

export async function startBaseline(
  python: string,
  source: string,
  threads: number,
): Promise<Baseline> {
  const script = packageFile("#transformers-baseline");
  const child = spawn(python, [script, source, String(threads)], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  // A program that cannot start, or dies, shows below as an answer that never comes.
  child.on("error", () => {});
  child.stdin.on("error", () => {});
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const nextAnswer = async <Answer>(): Promise<Answer> => {
    const { value, done } = await lines.next();
    if (done) throw new InputError(`${python} could not run ${source} with torch and transformers`);
    return JSON.parse(value);
  };

  return {
    version: await nextAnswer<string>(),
    measure(promptTokens, outputTokens) {
      child.stdin.write(`${promptTokens} ${outputTokens}\n`);
      return nextAnswer<Timing>();
    },
    stop: () => child.stdin.end(),
  };
}
