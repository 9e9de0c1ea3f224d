import { Argument, type Command } from "commander";
import { numberFrom, wholeNumber } from "../../proto/input/flags.ts";
import { SCENARIO_NAMES } from "./scenario.ts";

export function addLoad(bench: Command): void {
  bench
    .command("load")
    .description("measure the gateway at scale and under abuse, against a loopback mock")
    .addArgument(new Argument("<scenario...>", "what to run").choices(SCENARIO_NAMES))
    .option("--streams <n>", "streams: how many are open at once", wholeNumber(1, 2048), 2000)
    .option("--domains <n>", "domains: compared with a tenth", wholeNumber(10, 200_000), 100_000)
    .option("--prompts <n>", "prompts: compared with a hundredth", wholeNumber(100, 10_000), 1000)
    .option("--prefixes <n>", "prefixes: compared with 10", wholeNumber(10, 20_000), 10_000)
    .option("--keys <n>", "keys: how many the keys file has", wholeNumber(200, 100_000), 10_000)
    .option(
      "--requests <n>",
      "domains, prompts: in each round; prefixes sends a twentieth",
      wholeNumber(1, 1_000_000),
      20_000,
    )
    .option(
      "--rounds <n>",
      "domains, prompts, prefixes, registrations, keys, neighbour, lockout, stalls, priority: turns each",
      wholeNumber(1, 100),
      5,
    )
    .option(
      "--seconds <n>",
      "streams, registrations, neighbour, lockout, overload, failures, priority: the length of a phase",
      wholeNumber(1, 300),
      20,
    )
    .option("--trick <words>", "lockout, stalls: only the cases whose names have these words")
    .option(
      "--offender-nice <n>",
      "lockout: on Linux, lowers the priority of the offender's client, which shares our cores",
      wholeNumber(0, 19),
      0,
    )
    .option("--vllm <url>", "priority: a vLLM server of your own to load, in place of the mock")
    .option("--upstream-model <name>", "priority: that server's name for its model")
    .option("--minutes <x>", "soak: its length", numberFrom(0.01, 1440), 10)
    .option(
      "--gateways <n>",
      "fleet: how many share the state store (default: 4)",
      wholeNumber(1, 32),
    )
    .option("--window <n>", "fleet: seconds measured, after a warm-up", wholeNumber(1, 3600), 120)
    .option("--seed <n>", "fleet: chooses the workload", wholeNumber(0, 1_000_000), 1)
    .option("--picker <program>", "fleet: also run llm-d's endpoint picker, epp")
    .option("--json", "print JSON")
    .option("--out <folder>", "also write load.json there")
    .action(async (names, flags) => (await import("./command.ts")).runLoadBench(names, flags));
}
