import { publish } from "../report/output.ts";
import { type FirstTokenFlags, firstTokenSummary, measureFirstTokens } from "./first-token.ts";
import { measureStreamCpu, type StreamCpuFlags, streamCpuSummary } from "./stream-cpu.ts";

export interface PaddingBenchFlags extends FirstTokenFlags, StreamCpuFlags {
  readonly only?: "first-token" | "cpu";
  readonly json?: boolean;
}

/** `kvfence bench padding`: what padding costs a caller in time, and the gateway in CPU. */
export async function runPaddingBench(flags: PaddingBenchFlags): Promise<void> {
  const rows = flags.only === "cpu" ? [] : await measureFirstTokens(flags);
  const cpu = flags.only === "first-token" ? undefined : await measureStreamCpu(flags);
  const tables = [rows.length > 0 && firstTokenSummary(rows), cpu && streamCpuSummary(cpu)];
  const summary = tables.filter(Boolean).join("\n\n");
  publish("padding", { source: flags.source, rows, cpu }, summary, flags);
}
