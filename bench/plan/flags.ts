import { type Command, Option } from "commander";
import { numberAbove, numberFrom, wholeNumber } from "../../proto/input/flags.ts";
import { ENGINES } from "./hardware.ts";
import { addLogOptions, LOG_OPTION_NAMES } from "./logs/flags.ts";

const TRACE_ONLY = [...LOG_OPTION_NAMES, "capacityBlocks", "replicas", "budgets"];
/** What `kvfence bench marker` measures on SmolLM2. */
const MARKER_TOKENS = 23;
/** The plugin's defaults and its limit. */
const KEPT_SHARE = 0.5;
const KEPT_SHARE_BESIDE_TIER = 0.25;
const MAX_KEPT_SHARE = 0.9;
const MAX_COUNT = 1e12;

export function addPlan(program: Command): void {
  const fleetOption = (flag: string, help: string, min = 1): Option =>
    new Option(flag, help).argParser(wholeNumber(min, MAX_COUNT)).conflicts(TRACE_ONLY);
  const plan = program
    .command("plan")
    .description("work out how many GPUs isolation costs, from a description or a log")
    .optionsGroup("From a description:")
    .addOption(fleetOption("--sessions <n>", "each is a different user's only session"))
    .addOption(fleetOption("--context-tokens <n>", "a session's first prompt"))
    .addOption(fleetOption("--public-tokens <n>", "how many of those are the same for everyone", 0))
    .addOption(fleetOption("--tenants <n>", "(default: 1)"))
    .addOption(fleetOption("--tenant-tokens <n>", "how many are a tenant's own system prompt", 0))
    .addOption(fleetOption("--documents <n>", "that each tenant's users share"))
    .addOption(fleetOption("--document-tokens <n>", "how many are one of those documents"))
    .addOption(fleetOption("--turns <n>", "requests in a session (default: 1)"))
    .addOption(fleetOption("--turn-tokens <n>", "new text in each later turn (default: 256)"))
    .optionsGroup("From a log:");
  addLogOptions(plan);
  plan
    .option(
      "--capacity-blocks <n>",
      "each cache's size (default: what GPU memory leaves, or no limit)",
      wholeNumber(1),
    )
    .option(
      "--replicas <n>",
      "route over this many caches, whatever the fleet",
      wholeNumber(1, 1024),
    )
    .option("--budgets", "apply the default caps and floors in place of one LRU")
    .optionsGroup("Isolation:")
    .addOption(
      new Option("--scope <scope>", "whom to isolate from each other (default: user)").choices([
        "tenant",
        "user",
        "session",
      ]),
    )
    .option(
      "--marker-tokens <n>",
      "what the marker adds to a prompt",
      wholeNumber(0),
      MARKER_TOKENS,
    )
    .option(
      "--kept-share <x>",
      `the share of KV memory that the plugin keeps (default: ${KEPT_SHARE}, or ${KEPT_SHARE_BESIDE_TIER} with --host-cache-gib)`,
      numberAbove(0, MAX_KEPT_SHARE),
    )
    .option(
      "--lanes",
      "also price a lane for each tenant, on the built-in worker and on other engines",
    )
    .optionsGroup("Load:")
    .option(
      "--requests-per-second <x>",
      "the mean arrival rate (default: the log's)",
      numberAbove(0),
    )
    .option(
      "--peak-factor <x>",
      "peak over mean (default: 1, or a log's busiest minute)",
      numberFrom(1),
    )
    .option("--output-tokens <n>", "a reply's length (default: the log's)", wholeNumber(0))
    .option(
      "--idle-ttl-seconds <x>",
      "how long idle blocks stay (default: 600, or for ever in a log)",
      numberAbove(0),
    )
    .option("--headroom <x>", "the share of each replica kept spare", numberFrom(0, 0.95), 0.3)
    .optionsGroup("Model and hardware:")
    .addOption(
      new Option("--engine <name>", "decides whether the plugin is a choice")
        .choices(ENGINES)
        .default("vllm"),
    )
    .option("--model-config <source>", "a config.json, its folder or a hub name")
    .option("--kv-bits <n>", "KV precision (default: vLLM's for the model)", wholeNumber(1, 64))
    .addOption(
      new Option("--kv-bytes-per-token <n>", "in place of --model-config")
        .argParser(wholeNumber(1))
        .conflicts(["modelConfig", "kvBits"]),
    )
    .option("--prefill-tps <x>", "one replica's prefill tokens a second", numberAbove(0))
    .option("--decode-tps <x>", "its output tokens a second, over all requests", numberAbove(0))
    .option("--bench-result <file>", "takes the rates that kvfence bench rates saved")
    .option(
      "--stream-tps <x>",
      "one request's output tokens a second (default: 50)",
      numberAbove(0),
    )
    .option("--gpus-per-replica <n>", "GPUs in a replica", wholeNumber(1), 1)
    .option("--gpu-memory-gib <x>", "each GPU's memory", numberAbove(0))
    .option("--weights-gib <x>", "how much of a replica's memory the weights take", numberFrom(0))
    .option("--host-cache-gib <x>", "each replica's cache in host memory", numberAbove(0))
    .option(
      "--host-gib-per-second <x>",
      "how fast each GPU loads from it (default: 20)",
      numberAbove(0),
    )
    .option("--gpu-price <x>", "for one GPU for an hour, in any currency", numberAbove(0))
    .option(
      "--host-gib-price <x>",
      "for one GiB of host memory for an hour (default: 0)",
      numberFrom(0),
    )
    .option(
      "--fleet-gpus <n>",
      "the GPUs that you have, to compare with the answer",
      wholeNumber(1),
    )
    .optionsGroup("Output:")
    .option("--json", "print JSON")
    .option("--out <folder>", "also write JSON, CSV and HTML there")
    .action(async (flags) => {
      const isDefault = (name: string): boolean => plan.getOptionValueSource(name) === "default";
      const { runPlan } = await import("./command.ts");
      const keptShare = flags.hostCacheGib ? KEPT_SHARE_BESIDE_TIER : KEPT_SHARE;
      await runPlan({ keptShare, ...flags, defaulted: Object.keys(flags).filter(isDefault) });
    });
}
