import { availableParallelism, cpus } from "node:os";
import { writeReports } from "../report/output.ts";

export interface OutputFlags {
  readonly json?: boolean;
  readonly out?: string;
}

/** Prints a run's summary or its JSON, and saves the JSON with the machine that it came from. */
export function publish(name: string, report: object, summary: string, flags: OutputFlags): void {
  const machine = {
    cpu: cpus()[0]?.model,
    cores: availableParallelism(),
    platform: process.platform,
    node: process.version,
  };
  const json = JSON.stringify({ schemaVersion: 1, machine, ...report }, null, 2);
  console.log(flags.json ? json : summary);
  if (flags.out !== undefined) writeReports(flags.out, { [`${name}.json`]: `${json}\n` });
}
