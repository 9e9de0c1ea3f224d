import { type Command, Option } from "commander";
import { numberAbove, SOURCE_HELP, wholeNumber, wholeNumbers } from "../../proto/input/flags.ts";
import { MAX_LANES, MAX_SLOT_MS, WEIGHT_FORMATS } from "../../proto/worker/settings.ts";

export function addLanes(bench: Command): void {
  bench
    .command("lanes")
    .description("measure what lanes cost, and what a tenant still feels of another")
    .addOption(new Option("--only <part>", "measure one part").choices(["price", "neighbour"]))
    .option(
      "--lane-slot-ms <n>",
      "a slot's length (default: measured)",
      wholeNumber(1, MAX_SLOT_MS),
    )
    .option("--json", "print JSON")
    .optionsGroup("The price:")
    .option("--source <model>", SOURCE_HELP)
    .addOption(
      new Option("--weights <format>", "its precision").choices(WEIGHT_FORMATS).default("fp32"),
    )
    .option("--threads <n>", "(default: the cores, at most 8)", wholeNumber(1, 1024))
    .option("--tenants <n,…>", "how many have a lane", wholeNumbers(2, MAX_LANES), [2, 4])
    .option("--streams <n,…>", "how many requests each runs together", wholeNumbers(1, 32), [1, 8])
    .option("--prompt-tokens <n>", "each prompt's length", wholeNumber(64), 128)
    .option("--output-tokens <n>", "each reply's length", wholeNumber(2, 4096), 64)
    .option("--rounds <n>", "measurements of each kind", wholeNumber(1, 100), 3)
    .option("--turns <n>", "each stream's requests, one after another", wholeNumber(1, 100), 1)
    .option("--sampled", "draw each token at temperature 1, which costs more than the likeliest")
    .optionsGroup("The price on a running engine, in place of the worker:")
    .option("--url <url>", "the engine itself, with no gateway in front")
    .addOption(
      new Option("--engine <kind>", "its kind")
        .choices(["vllm", "sglang", "llamacpp"])
        .default("vllm"),
    )
    .option("--model <name>", "the name that it serves")
    .option("--prompt-share <x>", "lanePacing.promptShare", numberAbove(0, 0.99))
    .option("--headroom <x>", "lanePacing.headroom", numberAbove(1, 100))
    .optionsGroup("The neighbour, on the tiny model:")
    .option("--samples <n>", "streams timed beside each behaviour", wholeNumber(2, 100_000), 1000)
    .action(async (flags) => (await import("./command.ts")).runLanesBench(flags));
}
