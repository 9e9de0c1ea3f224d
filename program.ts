import { createRequire } from "node:module";
import { Command, CommanderError, Option } from "commander";
import { addMeasuringCommands } from "./bench/commands.ts";
import { columnsOption } from "./bench/plan/logs/flags.ts";
import { addAdminCommands } from "./gateway/commands/flags.ts";
import { addInit } from "./gateway/commands/init/flags.ts";
import { addKeyCommands } from "./gateway/commands/keys/flags.ts";
import { addPromptCommands } from "./gateway/commands/prompts/flags.ts";
import { addToolCommands } from "./gateway/commands/tools/flags.ts";
import { address, SOURCE_HELP, wholeNumber } from "./proto/input/flags.ts";
import { InputError, messageOf } from "./proto/input/input-error.ts";
import { MAX_LANES, MAX_SLOT_MS, WEIGHT_FORMATS } from "./proto/worker/settings.ts";

const EXIT_ERROR = 1;
const EXIT_BAD_INPUT = 2;

const { version, description } = createRequire(import.meta.url)("kvfence/package.json");

/** Runs a command line, given without the program's own name, and sets `process.exitCode`. */
export async function runProgram(args: readonly string[]): Promise<void> {
  try {
    await programFor(args).parseAsync(args, { from: "user" });
  } catch (error) {
    if (error instanceof CommanderError) {
      process.exitCode = error.exitCode === 0 ? 0 : EXIT_BAD_INPUT;
    } else {
      console.error(`kvfence: ${messageOf(error)}`);
      process.exitCode = error instanceof InputError ? EXIT_BAD_INPUT : EXIT_ERROR;
    }
  }
}

function programFor(args: readonly string[]): Command {
  const program = new Command("kvfence").description(description).version(version).exitOverride();
  // Otherwise `retract --version 3` would print our version, and retract nothing.
  program.enablePositionalOptions(args[0] === "retract");
  // A mistyped flag is quoted back, and its value may be a key.
  program.configureOutput({
    outputError: (text, write) => write(text.replace(/(--[\w-]+)=[^\s']*/g, "$1")),
  });

  addInit(program, columnsOption(), async ({ requests: trace, columns }) =>
    (await import("./bench/plan/logs/logged-requests.ts")).loggedRequestsIn({ trace, columns }),
  );
  addServingCommands(program);
  addKeyCommands(program);
  addPromptCommands(program);
  addAdminCommands(program);
  addToolCommands(program);
  addMeasuringCommands(program);
  return program;
}

function addServingCommands(program: Command): void {
  program
    .command("serve")
    .description("run the gateway; without a config, a demo on an embedded model")
    .option("-c, --config <file>", "the config file")
    .addOption(
      new Option("--source <model>", `the demo's model: ${SOURCE_HELP}`).conflicts("config"),
    )
    .option("--listen <host:port>", "overrides the config (default: 127.0.0.1:8080)", address)
    .action(async (flags) => (await import("./gateway/commands/serve.ts")).runServe(flags));

  program
    .command("worker")
    .description("run a stand-alone model server for `engine: worker`")
    .option("--source <model>", SOURCE_HELP)
    .addOption(new Option("--weights <format>", "(default: fp32)").choices(WEIGHT_FORMATS))
    .addOption(
      new Option("--listen <host:port>", "where to listen")
        .argParser(address)
        .default(address("127.0.0.1:50051"), "127.0.0.1:50051"),
    )
    .addOption(
      new Option("--token <text>", "what gateways must present").env("KVFENCE_WORKER_TOKEN"),
    )
    .option("--tls-cert <file>", "a PEM certificate chain")
    .option("--tls-key <file>", "its PEM private key")
    .option("--cache-tokens <n>", "the prefix cache's size (default: 32768)", wholeNumber(0))
    .addOption(new Option("--eviction <kind>", "(default: fenced)").choices(["fenced", "pooled"]))
    .option("--idle-ttl-ms <n>", "how long unused blocks stay (default: 600000)", wholeNumber(1))
    .option("--context-tokens <n>", "(default: the model's, at most 32768)", wholeNumber(16))
    .option("--max-running-requests <n>", "requests run at once (default: 8)", wholeNumber(1))
    .option("--lanes <n>", "how many tenants `lanes` lists (default: 0)", wholeNumber(0, MAX_LANES))
    .option(
      "--lane-slot-ms <n>",
      "a slot's length (default: measured)",
      wholeNumber(1, MAX_SLOT_MS),
    )
    .option("--threads <n>", "(default: the cores, at most 8)", wholeNumber(1, 1024))
    .option("--execution-provider <name>", "ONNX Runtime's provider (default: cpu)")
    .action(async (flags) => (await import("./workers/command.ts")).runWorker(flags));

  program
    .command("doctor")
    .description("check a config against its replicas, and show which promises hold on each")
    .requiredOption("-c, --config <file>", "the config file")
    .option("--json", "print JSON")
    .action(async (flags) =>
      (await import("./gateway/commands/doctor/command.ts")).runDoctor(flags),
    );

  program
    .command("check")
    .description("check a config and the files that it names, with no network")
    .requiredOption("-c, --config <file>", "the config file")
    .option(
      "--requests <log>",
      "also say which logged requests would be refused, changed or shared",
    )
    .addOption(columnsOption())
    .option(
      "--show-names",
      "print the log's unknown fields, models and tenants, which may be secret",
    )
    .option("--strict", "exit with 1 if there are warnings, or requests that would be changed")
    .option("--without-secrets", "let a made-up secret stand in for each unset variable")
    .option("--json", "print JSON")
    .option("--out <folder>", "also write check.json there, and a line for each request named")
    .action(async (flags) => {
      const { requests: trace, columns, out } = flags;
      const { loggedRequestsIn } = await import("./bench/plan/logs/logged-requests.ts");
      const log = trace === undefined ? undefined : loggedRequestsIn({ trace, columns });
      if (out !== undefined) (await import("./bench/report/output.ts")).makeOutputFolder(out);
      await (await import("./gateway/commands/check.ts")).runCheck(flags, log);
    });
}
