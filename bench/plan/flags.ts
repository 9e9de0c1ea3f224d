import { type Command, Option } from "commander";
import { numberAbove, numberFrom, wholeNumber } from "../../proto/input/flags.ts";

const TRACE_ONLY = [
  "trace",
  "blockTokens",
  "capacityBlocks",
  "replicas",
  "budgets",
  "assumePublicBlocks",
  "model",
];
const MAX_COUNT = 1e12;

export function addPlan(program: Command): void {
  const fleetOption = (flag: string, help: string, min = 1): Option =>
    new Option(flag, help).argParser(wholeNumber(min, MAX_COUNT)).conflicts(TRACE_ONLY);
  program
    .command("plan")
    .description("project each design's prefill, replicas, memory and cost; needs no model")
    .optionsGroup("From a description:")
    .addOption(fleetOption("--sessions <n>", "each is a different user's only session"))
    .addOption(fleetOption("--context-tokens <n>", "a session's first prompt"))
    .addOption(fleetOption("--public-tokens <n>", "how many of those are the same for everyone", 0))
    .addOption(fleetOption("--tenants <n>", "(default: 1)"))
    .addOption(fleetOption("--turns <n>", "requests in a session (default: 1)"))
    .addOption(fleetOption("--turn-tokens <n>", "new text in each later turn (default: 256)"))
    .optionsGroup("From a trace:")
    .option("--trace <file>", "in Mooncake's format or kvfence's; may be gzipped")
    .option("--block-tokens <n>", "(default: 512 for Mooncake, 16 for kvfence)", wholeNumber(1))
    .option(
      "--capacity-blocks <n>",
      "each replica's cache (default: no limit, and a sweep)",
      wholeNumber(1),
    )
    .option("--replicas <n>", "route over this many caches (default: 1)", wholeNumber(1, 1024))
    .option("--budgets", "apply the default caps in place of one LRU")
    .option(
      "--assume-public-blocks <n>",
      "adds user designs to a trace with no identities",
      wholeNumber(0),
    )
    .option("--model <name>", "for a trace of several models")
    .optionsGroup("Load:")
    .option(
      "--requests-per-second <x>",
      "the mean arrival rate (default: the trace's)",
      numberAbove(0),
    )
    .option(
      "--peak-factor <x>",
      "peak over mean (default: 1, or a trace's busiest minute)",
      numberFrom(1),
    )
    .option("--output-tokens <n>", "a reply's length (default: the trace's)", wholeNumber(0))
    .option(
      "--idle-ttl-seconds <x>",
      "how long idle blocks stay (default: 600, or for ever in a trace)",
      numberAbove(0),
    )
    .option("--headroom <x>", "the share of each replica kept spare", numberFrom(0, 0.95), 0.3)
    .optionsGroup("Model and hardware:")
    .option("--model-config <file>", "a Hugging Face config.json, for KV bytes a token")
    .option("--kv-bits <n>", "KV precision", wholeNumber(1, 64), 16)
    .addOption(
      new Option("--kv-bytes-per-token <n>", "in place of --model-config")
        .argParser(wholeNumber(1))
        .conflicts(["modelConfig", "kvBits"]),
    )
    .option("--prefill-tps <x>", "one replica's prefill tokens a second", numberAbove(0))
    .option("--decode-tps <x>", "its output tokens a second, over all requests", numberAbove(0))
    .option("--bench-result <file>", "takes both rates from bench worker's or bench designs' JSON")
    .option(
      "--stream-tps <x>",
      "one request's output tokens a second (default: 50)",
      numberAbove(0),
    )
    .option("--gpus-per-replica <n>", "GPUs in a replica", wholeNumber(1), 1)
    .option("--gpu-memory-gib <x>", "each GPU's memory", numberAbove(0))
    .option("--weights-gib <x>", "how much of a replica's memory the weights take", numberFrom(0))
    .option("--gpu-price <x>", "for one GPU for an hour, in any currency", numberAbove(0))
    .optionsGroup("Output:")
    .option("--json", "print JSON")
    .option("--out <folder>", "also write JSON, CSV and HTML there")
    .action(async (flags) => (await import("./command.ts")).runPlan(flags));
}
