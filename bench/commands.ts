import { type Command, Option } from "commander";
import { numberAbove, SOURCE_HELP, wholeNumber } from "../proto/input/flags.ts";
import {
  DEFAULT_ALPHA,
  DEFAULT_MARGIN,
  DEFAULT_PROMPT_TOKENS,
  DEFAULT_TRIALS,
  MAX_ALPHA,
} from "./audit/plan.ts";
import { addDesigns } from "./designs/flags.ts";
import { addLoad } from "./load/flags.ts";
import { addOverhead } from "./overhead/flags.ts";
import { addPlan } from "./plan/flags.ts";
import { addRates } from "./rates/flags.ts";

/** The flags of the commands that measure. Each command's code is loaded only when it runs. */
export function addMeasuringCommands(program: Command): void {
  addAudit(program);
  addBench(program);
  addPlan(program);
}

function addAudit(program: Command): void {
  const liveOnly = ["url", "model", "victimKey", "probeKey", "samples", "experiment", "dryRun"];
  const experiments = ["eviction", "contention", "prefix"];
  program
    .command("audit")
    .description(
      "test an OpenAI-compatible endpoint that you operate for prompt cache timing leaks",
    )
    .option("--url <url>", "the server")
    .option("--model <name>", "the model to ask for")
    .option("--victim-key <key>", "sends the secrets (env: KVFENCE_VICTIM_KEY)")
    .option(
      "--probe-key <key...>",
      "one for each boundary that should hold (env: KVFENCE_PROBE_KEYS)",
    )
    .option("--probe-name <name...>", "what the report calls each probe key")
    .option("--samples <n>", "trials in each arm", wholeNumber(2, 50_000), DEFAULT_TRIALS)
    .option(
      "--margin <x>",
      `how far from 0.5 is still bounded (default: ${DEFAULT_MARGIN})`,
      numberAbove(0, 0.45),
    )
    .option(
      "--alpha <x>",
      `the chance of a false leak (default: ${DEFAULT_ALPHA})`,
      numberAbove(0, MAX_ALPHA),
    )
    .option(
      "--prompt-tokens <n>",
      "each secret's length",
      wholeNumber(8, 1_000_000),
      DEFAULT_PROMPT_TOKENS,
    )
    .option("--output-tokens <n>", "each reply's length", wholeNumber(1, 4096), 8)
    .option("--public-prompt <file>", "a system prompt to put in front of every secret")
    .option("--no-stream", "ask for whole replies")
    .option("--expect-padded", "waive the control: the server hides even a caller's own hits")
    .option("--replicas <n>", "replicas behind the URL (default: 1)", wholeNumber(1, 256))
    .addOption(new Option("--experiment <name...>", "further experiments").choices(experiments))
    .option("--experiment-samples <n>", "trials in each arm of those", wholeNumber(2, 50_000), 50)
    .option("--flood-tokens <n>", "for eviction: more than the cache holds", wholeNumber(1), 65_536)
    .option("--extra-body <json>", "fields to add to every request; null removes one")
    .option("--seed <n>", "orders the arms (default: random, and recorded)", wholeNumber(0))
    .option("--dry-run", "say what would be spent, and send nothing")
    .addOption(new Option("--from <file>", "analyse saved samples").conflicts(liveOnly))
    .option("--json", "print JSON")
    .option(
      "--out <folder>",
      "for samples and reports (default for a live audit: a new folder here)",
    )
    .action(async (flags) => (await import("./audit/command.ts")).runAudit(flags));
}

function addBench(program: Command): void {
  const bench = program.command("bench").description("measurements; designs is the default");
  addDesigns(bench);
  addOverhead(bench);
  addLoad(bench);
  addRates(bench);

  bench
    .command("worker")
    .description("measure the embedded worker: a hit against a miss, prefill and decode")
    .option("--source <model>", SOURCE_HELP)
    .option("--prompt-tokens <n>", "the prompt's length", wholeNumber(128), 2048)
    .option("--output-tokens <n>", "tokens decoded each time", wholeNumber(2, 4096), 32)
    .option("--rounds <n>", "measurements of each kind", wholeNumber(1, 100), 5)
    .option("--threads <n>", "(default: the cores, at most 8)", wholeNumber(1, 1024))
    .option("--python <path>", "a Python with torch and transformers, to compare with")
    .option("--json", "print JSON")
    .option("--out <folder>", "also write worker.json there")
    .action(async (flags) => (await import("./worker/command.ts")).runWorkerBench(flags));

  bench
    .command("padding")
    .description(
      "measure what auto padding adds to the first token, and how often load overruns it",
    )
    .option("--source <model>", "a hub name, a local folder, or tiny", "tiny")
    .option("--prompt-words <n>", "each prompt's length", wholeNumber(1), 200)
    .option("--prompts <n>", "prompts at each load; each is sent twice", wholeNumber(1), 100)
    .option(
      "--headroom <x>",
      "the deadline as a multiple of a miss's time",
      numberAbove(1, 100),
      1.5,
    )
    .option("--threads <n>", "(default: the cores, at most 8)", wholeNumber(1, 1024))
    .option("--json", "print JSON")
    .action(async (flags) => (await import("./padding/command.ts")).runPaddingBench(flags));

  bench
    .command("marker")
    .description("measure what the marker costs on a model: tokens, repeats and accuracy")
    .requiredOption("--url <url>", "the engine itself, not a gateway in front of it")
    .requiredOption("--model <name>", "the engine's name for the model")
    .addOption(new Option("--key <key>", "the engine's API key").env("KVFENCE_ENGINE_KEY"))
    .option("--alternatives", "also try other wordings")
    .addOption(
      new Option("--private-tail", "measure privateTail: user instead").conflicts("alternatives"),
    )
    .option("--json", "print JSON")
    .action(async (flags) => (await import("./marker/command.ts")).runMarkerBench(flags));
}
