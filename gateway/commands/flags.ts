import { type Command, InvalidArgumentError, Option } from "commander";

/** The flags of the commands that call a running gateway's admin listener. */
export function addAdminCommands(program: Command): void {
  const purge = program
    .command("purge")
    .description("make a caller's cached state unusable, on every gateway and for good")
    .requiredOption("--tenant <name>", "the tenant; all of it, unless narrowed", once)
    .option("--user <name>", "one user", once)
    .option("--end-user <name>", "one end user, as named in requests' `user` field", once)
    .option("--session <name>", "one session", once);
  withAdminFlags(purge).action(async (flags) => (await import("./purge.ts")).runPurge(flags));

  const acknowledge = new Option("--acknowledge", "serve labelled requests again after a loss");
  const retract = program
    .command("retract")
    .description("refuse every request and tool call that a source has influenced, for good")
    .option("--tenant <name>", "the tenant whose labels name it", once)
    .option("--source <id>", "the source", once)
    .option("--version <version>", "one version of it (default: all)", once)
    .addOption(acknowledge.conflicts(["tenant", "source", "version"]));
  withAdminFlags(retract).action(async (flags) => (await import("./retract.ts")).runRetract(flags));

  const usage = program
    .command("usage")
    .description("show requests, tokens and costs, by default of each tenant in this month")
    .option("--by <names>", "any of tenant, user, key, model, day and hour, with commas between")
    .option(
      "--period <period>",
      "a month, a day or an hour in UTC: 2027-06, 2027-06-30, 2027-06-30T18",
    )
    .option("--from <period>", "from the start of this one")
    .option("--to <period>", "to the end of this one")
    .option("--tenant <name>", "only this tenant's", once)
    .addOption(new Option("--csv", "print CSV").conflicts("json"));
  withAdminFlags(usage).action(async (flags) => (await import("./usage.ts")).runUsage(flags));

  const reopen = program
    .command("reopen")
    .description("let a replica that leaked be probed again, once its cache has been emptied")
    .requiredOption("--replica <url>", "its URL, as the log names it", once);
  withAdminFlags(reopen).action(async (flags) => (await import("./reopen.ts")).runReopen(flags));
}

/** Keeping only the last would leave the others untouched, and say nothing. */
function once(value: string, earlier: string | undefined): string {
  if (earlier !== undefined) throw new InvalidArgumentError("Give this flag once for each run.");
  return value;
}

function withAdminFlags(command: Command): Command {
  return command
    .option("-c, --config <file>", "take the admin listener and its key from this config")
    .option("--url <url>", "the admin listener (default: http://127.0.0.1:8081)")
    .addOption(new Option("--admin-key <key>", "its key").env("KVFENCE_ADMIN_KEY"))
    .option("--json", "print JSON");
}
