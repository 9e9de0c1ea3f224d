import { type Command, Option } from "commander";
import { address } from "../../../proto/input/flags.ts";
import type { ReadLog } from "./suggestions.ts";

export function addInit(program: Command, columns: Option, readLog: ReadLog): void {
  program
    .command("init")
    .description("write a config and keys for a running engine, and check them with doctor")
    .requiredOption("--url <url>", "the engine, such as http://127.0.0.1:8000")
    .addOption(new Option("--key <key>", "the engine's API key").env("KVFENCE_ENGINE_KEY"))
    .option("--out <folder>", "where to write; nothing there is overwritten", ".")
    .option("--model <name...>", "the models to serve (default: all, if there are at most 4)")
    .addOption(
      new Option("--engine <kind>", "(default: what the engine says it is)").choices([
        "vllm",
        "sglang",
        "llamacpp",
        "openai",
      ]),
    )
    .option("--listen <host:port>", "for callers (default: 127.0.0.1:8080, if it is free)", address)
    .option("--requests <log>", "suggest tenants and public prompts from a log that plan reads")
    .addOption(columns)
    .option("--json", "print JSON")
    .action(async (flags) => (await import("./command.ts")).runInit(flags, readLog));
}
