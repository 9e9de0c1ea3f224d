import { type Command, InvalidArgumentError, Option } from "commander";
import { wholeNumber } from "../../../proto/input/flags.ts";

const TIME_UNITS = ["s", "ms", "us", "ns"] as const;
const ROLES = [
  "time",
  "input",
  "output",
  "tenant",
  "user",
  "session",
  "model",
  "messages",
] as const;

export type TimeUnit = (typeof TIME_UNITS)[number];
/** What a column means to the planner. */
export type Role = (typeof ROLES)[number];

export interface LogOptions {
  readonly trace: string;
  readonly columns?: Readonly<Partial<Record<Role, string>>>;
  readonly timeUnit?: TimeUnit;
  /** Which model's requests to take, from a log that has several. */
  readonly model?: string;
  readonly blockTokens?: number;
  readonly assumePublicBlocks?: number;
  readonly assumePublicTokens?: number;
}

export const LOG_OPTION_NAMES: readonly (keyof LogOptions)[] = [
  "trace",
  "columns",
  "timeUnit",
  "model",
  "blockTokens",
  "assumePublicBlocks",
  "assumePublicTokens",
];

export function addLogOptions(command: Command): void {
  command
    .option(
      "--trace <path>",
      "a log in JSON Lines, JSON or CSV, or a folder of them; may be gzipped",
    )
    .addOption(columnsOption())
    .addOption(new Option("--time-unit <unit>", "of times that are numbers").choices(TIME_UNITS))
    .option("--model <name>", "for a log of several models")
    .option(
      "--block-tokens <n>",
      "(default: 512 for Mooncake, 64 for Claude Code, 1 for RAGPulse, otherwise 16)",
      wholeNumber(1),
    )
    .option(
      "--assume-public-blocks <n>",
      "in a trace of hashed blocks, how many of each prompt's are public",
      wholeNumber(0),
    )
    .option(
      "--assume-public-tokens <n>",
      "in a log of lengths alone, how many of each prompt's are the same for everyone",
      wholeNumber(0),
    );
}

export function columnsOption(): Option {
  const help = `where the log keeps: ${ROLES.join(", ")}`;
  return new Option("--columns <role=column,...>", help).argParser(parseColumns);
}

function parseColumns(text: string, earlier: LogOptions["columns"]): LogOptions["columns"] {
  const columns = { ...earlier };
  for (const pair of text.split(",")) {
    const [, name, column] = /^\s*(\w+)\s*=\s*(\S.*)$/.exec(pair) ?? [];
    const role = ROLES.find((known) => known === name);
    if (role === undefined || column === undefined) {
      throw new InvalidArgumentError(
        `Expected pairs such as time=created,input=tokens_in. The roles are ${ROLES.join(", ")}.`,
      );
    }
    columns[role] = column.trim();
  }
  return columns;
}
