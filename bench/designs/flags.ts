import { type Command, Option } from "commander";
import { numberAbove, wholeNumber } from "../../proto/input/flags.ts";
import { DEFAULT_ALPHA, MAX_ALPHA } from "../audit/plan.ts";
import { DESIGNS } from "../design.ts";
import { WORKLOADS } from "./workload.ts";

export function addDesigns(bench: Command): void {
  const names = DESIGNS.map(({ name }) => name);
  const boundaries = ["tenant", "user", "session"];
  bench
    .command("designs", { isDefault: true })
    .description("run one workload through each design, and compare leak and cost")
    .option("-c, --config <file>", "take the model from this config (default: tiny)")
    .option("--model <name>", "which of its models")
    .addOption(new Option("--design <name...>", "run only these").choices(names))
    .addOption(
      new Option("--boundary <kind>", "who must be kept apart").choices(boundaries).default("user"),
    )
    .addOption(
      new Option("--workload <name>", "sets the lengths below")
        .choices(Object.keys(WORKLOADS))
        .default("support"),
    )
    .option("--public-tokens <n>", "the system prompt's length", wholeNumber(1, 1_000_000))
    .option("--turn-tokens <n>", "each private turn's length", wholeNumber(1, 1_000_000))
    .option("--output-tokens <n>", "each reply's length", wholeNumber(1, 4096))
    .option("--turns <n>", "in each session", wholeNumber(1, 1000))
    .option("--tenants <n>", "tenants", wholeNumber(1), 2)
    .option("--users <n>", "in each tenant", wholeNumber(1), 4)
    .option("--sessions <n>", "for each user", wholeNumber(1), 2)
    .option("--concurrency <n>", "requests at a time", wholeNumber(1, 1024), 1)
    .option("--seed <n>", "for the workload and the audit's order", wholeNumber(0), 1)
    .option("--full", "audit with the audit's own defaults; much slower")
    .option(
      "--samples <n>",
      "audit trials in each arm (default: 50, and 500 for the design that is named)",
      wholeNumber(15, 50_000),
    )
    .option(
      "--margin <x>",
      "how far from 0.5 is still bounded (default: set by --samples)",
      numberAbove(0, 0.45),
    )
    .option(
      "--alpha <x>",
      `the chance of a false leak in each design (default: ${DEFAULT_ALPHA})`,
      numberAbove(0, MAX_ALPHA),
    )
    .option(
      "--secret-tokens <n>",
      "the length of the audit's secrets (default: 200)",
      wholeNumber(8, 1_000_000),
    )
    .option("--no-audit", "measure cost alone")
    .option("--json", "print JSON")
    .option("--out <folder>", "also write JSON, CSV, HTML and a trace there")
    .action(async (flags) => (await import("./command.ts")).runDesignsBench(flags));
}
