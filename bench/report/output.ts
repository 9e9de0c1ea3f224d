import { mkdirSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { join } from "node:path";
import { InputError, systemCodeOf } from "../../proto/input/input-error.ts";

const QUIET_MS = 1000;

/** Makes the folder for reports before a run, so that a bad path does not waste one. */
export function makeOutputFolder(folder: string): void {
  try {
    mkdirSync(folder, { recursive: true });
  } catch (error) {
    throw new InputError(`--out: ${folder} cannot be made a folder (${systemCodeOf(error)})`);
  }
}

/** Writes each file, and names the first on standard error. */
export function writeReports(folder: string, files: Readonly<Record<string, string>>): void {
  makeOutputFolder(folder);
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  console.error(`The report is ${join(folder, Object.keys(files)[0] ?? "")}.`);
}

export interface OutputFlags {
  readonly json?: boolean;
  readonly out?: string;
}

/** Prints a run's summary or its JSON, and with `--out` saves the JSON under `name`. */
export function publish(name: string, result: object, summary: string, flags: OutputFlags): void {
  const json = JSON.stringify({ schemaVersion: 1, ...result }, null, 2);
  console.log(flags.json ? json : summary);
  if (flags.out !== undefined) writeReports(flags.out, { [`${name}.json`]: `${json}\n` });
}

export function thisMachine(): object {
  const { platform, version: node } = process;
  return { cpu: cpus()[0]?.model, cores: availableParallelism(), platform, node };
}

/** Shows progress on standard error: in place on a terminal, and every tenth in a log. */
export function progressOf(label: string): (doneCount: number, totalCount: number) => void {
  const { stderr } = process;
  const startedMs = performance.now();
  const stepCount = stderr.isTTY ? 200 : 10;
  let shownStep = 0;
  return (doneCount, totalCount) => {
    const step = Math.floor((stepCount * doneCount) / totalCount);
    // Short work needs no progress.
    if (step === shownStep || performance.now() - startedMs < QUIET_MS) return;
    shownStep = step;
    const leftSeconds = Math.round(
      ((performance.now() - startedMs) / 1000) * (totalCount / doneCount - 1),
    );
    const line = `${label}: ${Math.floor((100 * doneCount) / totalCount)}%, about ${leftSeconds} s left`;
    stderr.write(stderr.isTTY && doneCount < totalCount ? `${line}   \r` : `${line}   \n`);
  };
}
