import { type Command, Option } from "commander";
import { numberFrom, wholeNumber } from "../../proto/input/flags.ts";

const DEFAULT_BATCH_SIZES = [1, 4, 16, 64];
const MAX_BATCH_SIZE = 1024;

export function addRates(bench: Command): void {
  bench
    .command("rates")
    .description("measure prefill and decode on your own engine, for plan --bench-result")
    .requiredOption("--url <url>", "one replica of the engine, with no other traffic")
    .requiredOption("--model <name>", "the engine's name for the model")
    .addOption(new Option("--key <key>", "the engine's API key").env("KVFENCE_ENGINE_KEY"))
    .option("--batch-size <n...>", "requests at a time", addBatchSize, DEFAULT_BATCH_SIZES)
    .option("--prompt-tokens <n>", "each prompt's length", wholeNumber(64, 1_000_000), 2048)
    .option("--output-tokens <n>", "each reply's length", wholeNumber(16, 16_384), 256)
    .option("--rounds <n>", "measurements at each batch size", wholeNumber(1, 100), 3)
    .option("--min-stream-tps <x>", "the slowest output that a user accepts", numberFrom(0), 20)
    .option("--max-seconds <n>", "stop then, and keep what is done", wholeNumber(1, 86_400), 900)
    .option("--extra-body <json>", "fields to add to every request; null removes one")
    .option("--json", "print JSON")
    .option("--out <folder>", "also write rates.json there")
    .action(async (flags) => (await import("./command.ts")).runRatesBench(flags));
}

function addBatchSize(text: string, earlier: number[]): number[] {
  const given = earlier === DEFAULT_BATCH_SIZES ? [] : earlier;
  const sizes = new Set([...given, wholeNumber(1, MAX_BATCH_SIZE)(text)]);
  return [...sizes].sort((a, b) => a - b);
}
