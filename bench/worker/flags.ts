import { type Command, Option } from "commander";
import { SOURCE_HELP, wholeNumber, wholeNumbers } from "../../proto/input/flags.ts";
import { WEIGHT_FORMATS } from "../../proto/worker/settings.ts";

export function addWorker(bench: Command): void {
  bench
    .command("worker")
    .description("measure the embedded worker: a hit against a miss, prefill, decode and batches")
    .option("--source <model>", SOURCE_HELP)
    .addOption(
      new Option("--weights <format>", "its precision").choices(WEIGHT_FORMATS).default("fp32"),
    )
    .option("--prompt-tokens <n>", "the prompt's length", wholeNumber(128), 2048)
    .option("--output-tokens <n>", "tokens decoded each time", wholeNumber(2, 4096), 32)
    .option("--streams <n,…>", "how many requests to run together", wholeNumbers(1, 64), [1, 4, 8])
    .option("--stream-tokens <n>", "tokens decoded by each of those", wholeNumber(1, 4096), 64)
    .option("--rounds <n>", "measurements of each kind", wholeNumber(1, 100), 5)
    .option("--threads <n>", "(default: the cores, at most 8)", wholeNumber(1, 1024))
    .option("--python <path>", "a Python with torch and transformers, to compare with")
    .option("--gguf <file>", "the same model at the same precision, to compare with llama.cpp")
    .option("--llama-server <path>", "the program that serves that file", "llama-server")
    .option("--json", "print JSON")
    .option("--out <folder>", "also write worker.json there")
    .action(async (flags) => (await import("./command.ts")).runWorkerBench(flags));
}
