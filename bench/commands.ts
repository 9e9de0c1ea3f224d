import { type Command, Option } from "commander";
import { numberAbove, wholeNumber, wholeNumbers } from "../proto/input/flags.ts";
import { addAudit } from "./audit/flags.ts";
import { addDesigns } from "./designs/flags.ts";
import { addDispatch } from "./dispatch/flags.ts";
import { addLanes } from "./lanes/flags.ts";
import { addLoad } from "./load/flags.ts";
import { addOverhead } from "./overhead/flags.ts";
import { addPlan } from "./plan/flags.ts";
import { addRates } from "./rates/flags.ts";
import { addRisk } from "./risk/flags.ts";
import { addTrial } from "./trial/flags.ts";
import { addWorker } from "./worker/flags.ts";

/** The flags of the commands that measure. Each command's code is loaded only when it runs. */
export function addMeasuringCommands(program: Command): void {
  addAudit(program);
  addBench(program);
  addPlan(program);
  addRisk(program);
  addTrial(program);
}

function addBench(program: Command): void {
  const bench = program.command("bench").description("measurements; designs is the default");
  addDesigns(bench);
  addOverhead(bench);
  addLoad(bench);
  addRates(bench);
  addWorker(bench);
  addLanes(bench);
  addDispatch(bench);

  bench
    .command("padding")
    .description(
      "measure what padding adds to the first token, how often load overruns it, and its CPU time",
    )
    .option("--source <model>", "a hub name, a local folder, or tiny", "tiny")
    .option("--prompt-words <n>", "each prompt's length", wholeNumber(1), 200)
    .option("--prompts <n>", "prompts at each load; each is sent twice", wholeNumber(1), 100)
    .option("--at-a-time <n,…>", "the loads", wholeNumbers(1, 32), [1, 4, 16])
    .option(
      "--headroom <x>",
      "the deadline as a multiple of a miss's time",
      numberAbove(1, 100),
      1.5,
    )
    .option("--threads <n>", "(default: the cores, at most 8)", wholeNumber(1, 1024))
    .option("--streams <n>", "for CPU time: streams open at once", wholeNumber(1, 1000), 100)
    .option("--stream-tokens <n>", "for CPU time: each stream's length", wholeNumber(2, 1024), 150)
    .option("--rounds <n>", "for CPU time: measurements of each policy", wholeNumber(1, 100), 3)
    .addOption(new Option("--only <part>", "measure one part").choices(["first-token", "cpu"]))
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
