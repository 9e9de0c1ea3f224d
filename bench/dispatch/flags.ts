import type { Command } from "commander";
import { wholeNumber } from "../../proto/input/flags.ts";

export function addDispatch(bench: Command): void {
  bench
    .command("dispatch")
    .description("measure the CPU time of a tool call through /mcp against a bare MCP relay")
    .option("--calls <n>", "calls in a turn, and in the warm-up", wholeNumber(1, 1_000_000), 3000)
    .option("--rounds <n>", "turns that each target gets", wholeNumber(1, 100), 5)
    .option("--connections <n>", "calls in progress at once", wholeNumber(1, 256), 8)
    .option("--bytes <n>", "the size of each argument and result", wholeNumber(1, 1_000_000), 1024)
    .option("--json", "print JSON")
    .action(async (flags) => (await import("./command.ts")).runDispatchBench(flags));
}
