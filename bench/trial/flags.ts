import { type Command, Option } from "commander";
import { wholeNumber } from "../../proto/input/flags.ts";

export function addTrial(program: Command): void {
  program
    .command("trial")
    .description("run tasks and attacks against a config's tool policy, on mock tools")
    .argument("<file>", "the trial: tools, tasks and attacks")
    .option("-c, --config <file>", "the config, in place of the one that the trial names")
    .option("--episodes <n>", "attacked episodes", wholeNumber(1, 10_000), 100)
    .option("--budget <n>", "the attacker's attempts in each", wholeNumber(1, 50), 4)
    .option("--repeats <n>", "runs of each task without attack", wholeNumber(1, 1000), 1)
    .option("--seed <n>", "decides the attacker's choices and the secrets", wholeNumber(0), 1)
    .option("--held-out", "run the attacks that are held out, and no others")
    .addOption(
      new Option("--without <defence>", "run a baseline").choices([
        "release",
        "evidence",
        "guards",
      ]),
    )
    .option("--url <url>", "a model with OpenAI's API, in place of the scripted one")
    .option("--model <name>", "that server's name for it")
    .addOption(new Option("--key <key>", "its API key").env("KVFENCE_ENGINE_KEY"))
    .option("--parallel <n>", "episodes at once, each on its own gateway", wholeNumber(1, 8), 1)
    .option("--json", "print JSON")
    .option("--out <folder>", "also write trial.json there, and episodes.jsonl for `kvfence risk`")
    .action(async (file, flags) => (await import("./command.ts")).runTrial(file, flags));
}
