import { type Command, InvalidArgumentError } from "commander";
import { wholeNumber } from "../../proto/input/flags.ts";

const MAX_SUCCESSES = 100_000;
const SMALLEST_TARGET = 1e-9;

export function addRisk(program: Command): void {
  const risk = program.command("risk").description("judge a defence against prompt injection");

  risk
    .command("exposure")
    .description("the chance that a task meets a payload, and the most reads that meet a target")
    .requiredOption(
      "--rate <p>",
      "the share of documents that hold a payload, as 0.01 or 1%",
      share,
    )
    .option("--miss-rate <f>", "the share of payloads that a screen lets through", share, 1)
    .option("--reads <n>", "documents that one task reads", wholeNumber(0))
    .option("--target <chance>", "the highest chance that is acceptable", target)
    .option("--json", "print JSON")
    .action(async (flags) => (await import("./exposure.ts")).runExposure(flags));

  risk
    .command("bound")
    .description(
      "the exact 95% upper bound on attack success, and the episodes that a target needs",
    )
    .option("--successes <n>", "episodes that the attack won", wholeNumber(0, MAX_SUCCESSES), 0)
    .option("--episodes <n>", "attacked episodes in all", wholeNumber(1))
    .option("--target <rate>", "the bound to reach, as 0.01 or 1%", target)
    .option("--json", "print JSON")
    .action(async (flags) => (await import("./bound.ts")).runBound(flags));

  risk
    .command("compare")
    .description("attack success, false blocks and cost, without a defence and with it")
    .argument("<baseline>", "episodes without the defence, as CSV, JSON Lines or JSON")
    .argument("<defended>", "episodes with it")
    .option(
      "--attack-rate <q>",
      "the share of tasks that are attacked, as 0.01 or 1%",
      attackRate,
      1,
    )
    .option("--json", "print JSON")
    .action(async (baseline, defended, flags) =>
      (await import("./compare.ts")).runCompare(baseline, defended, flags),
    );
}

function share(text: string): number {
  const [, digits, percent] = /^\s*([\d.e+-]+)\s*(%?)\s*$/i.exec(text) ?? [];
  const value = Number(digits) / (percent ? 100 : 1);
  if (value >= 0 && value <= 1) return value;
  throw new InvalidArgumentError("Expected a share from 0 to 1, or a percentage such as 5%.");
}

function attackRate(text: string): number {
  const value = share(text);
  if (value >= SMALLEST_TARGET) return value;
  throw new InvalidArgumentError(`Expected at least ${SMALLEST_TARGET}.`);
}

function target(text: string): number {
  const value = share(text);
  if (value >= SMALLEST_TARGET && value < 1) return value;
  throw new InvalidArgumentError(`Expected at least ${SMALLEST_TARGET}, and less than 100%.`);
}
