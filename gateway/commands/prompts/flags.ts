import { type Command, Option } from "commander";
import { address, wholeNumber } from "../../../proto/input/flags.ts";

/** The flags of the commands that help an operator to get prompts shared. */
export function addPromptCommands(program: Command): void {
  const apiOption = (): Option =>
    new Option(
      "--api <name>",
      "the API of the saved requests (default: told from their fields)",
    ).choices(["chat", "responses", "messages", "completions"]);

  program
    .command("explain")
    .description("say what a request would share, and why not more")
    .argument("<request>", "a file with the request's JSON body")
    .requiredOption("-c, --config <file>", "the config file")
    .option("--tenant <name>", "whose request it is (default: the first key's)")
    .option("--user <name>", "the same, by user")
    .option("--policy <name>", "the same, by policy")
    .option("--session <name>", "its Kvfence-Session header")
    .option(
      "--prefix <file>",
      "a body of PUT /v1/prefixes, to take as registered by this caller (repeatable)",
      (file: string, earlier: string[] = []) => [...earlier, file],
    )
    .addOption(apiOption())
    .option("--json", "print JSON")
    .action(async (file, flags) => (await import("./explain.ts")).runExplain(file, flags));

  program
    .command("prompts")
    .description("work with public prompts")
    .command("learn")
    .description("suggest a public prompt or a prefix from sample requests; it registers nothing")
    .argument("[requests...]", "files, each with one request's JSON body")
    .option("--listen <host:port>", "take samples from an agent, on a loopback address", address)
    .option("--requests <n>", "stop listening after this many", wholeNumber(1, 256), 64)
    .addOption(apiOption())
    .option("--name <name>", "the prompt's name, and its files'", "agent")
    .option("--prefix", "write a body for PUT /v1/prefixes, in place of a public prompt")
    .option("--out <folder>", "where to write them", "prompts")
    .option("--json", "print JSON")
    .action(async (files, flags) => (await import("./learn.ts")).runLearn(files, flags));
}
