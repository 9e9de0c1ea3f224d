import { type Command, Option } from "commander";
import { numberAbove, wholeNumber } from "../../proto/input/flags.ts";
import { OWN_TARGETS } from "./names.ts";

const MODES = ["whole", "streamed"] as const;
const WORKLOADS = ["new", "growing", "paced", "repeated"] as const;
const DEFAULT_SIZES_KB = [1, 32, 400];

export function addOverhead(bench: Command): void {
  const addSize = (text: string, sizes: number[]): number[] => [
    ...(sizes === DEFAULT_SIZES_KB ? [] : sizes),
    wholeNumber(1, 4096)(text),
  ];
  bench
    .command("overhead")
    .description("measure the gateway's cost per request against a bare proxy, and any peers")
    .addOption(
      new Option("--targets <name...>", "what to measure, beside any peers")
        .choices(OWN_TARGETS)
        .default(OWN_TARGETS, "all"),
    )
    .addOption(
      new Option("--workloads <kind...>", "what to send").choices(WORKLOADS).default(["new"]),
    )
    .option("--sizes <kb...>", "the request bodies' sizes", addSize, DEFAULT_SIZES_KB)
    .addOption(new Option("--modes <mode...>", "kinds of reply").choices(MODES).default(MODES))
    .option("--rounds <n>", "turns that each target gets in each case", wholeNumber(1, 100), 5)
    .option("--seconds <x>", "the length of a turn, and of the warm-up", numberAbove(0, 600), 2)
    .option("--warm-up <x>", "seconds, if not as long as a turn", numberAbove(0, 600))
    .option("--connections <n>", "requests in progress at once", wholeNumber(1, 1024), 16)
    .option("--reply-tokens <n>", "each reply's length", wholeNumber(1, 1024), 8)
    .option("--streams <n>", "paced streams in progress at once", wholeNumber(1, 4096), 1000)
    .option("--stream-tokens <n>", "a paced stream's length", wholeNumber(2, 1000), 150)
    .option(
      "--replicas <n>",
      "mocks to route between, on ports that follow the first",
      wholeNumber(1, 16),
      1,
    )
    .option("--mock-port <port>", "(default: any free port)", wholeNumber(1, 65_535))
    .option("--peer <name=url...>", "a gateway of yours that forwards to the mock's port")
    .option("--peer-header <name=header...>", 'such as "litellm=Authorization: Bearer key"')
    .option("--peer-pid <name=pid...>", "a peer's process, to read its CPU time and memory")
    .option("--checkout <name=folder...>", "another build of kvfence, on the plugin's path")
    .option("--profile <folder>", "write the gateways' CPU profiles there, which slows them")
    .option("--json", "print JSON")
    .option("--out <folder>", "also write overhead.json there")
    .action(async (flags) => (await import("./command.ts")).runOverheadBench(flags));
}
