import { type Command, Option } from "commander";

/** The flags of the commands that call a running gateway's admin listener. */
export function addAdminCommands(program: Command): void {
  const purge = program
    .command("purge")
    .description("make a caller's cached state unusable, on every gateway and for good")
    .requiredOption("--tenant <name>", "the tenant; all of it, unless narrowed")
    .option("--user <name>", "one user")
    .option("--end-user <name>", "one end user, as named in requests' `user` field")
    .option("--session <name>", "one session");
  withAdminFlags(purge).action(async (flags) => (await import("./purge.ts")).runPurge(flags));
}

function withAdminFlags(command: Command): Command {
  return command
    .option("-c, --config <file>", "take the admin listener and its key from this config")
    .option("--url <url>", "the admin listener (default: http://127.0.0.1:8081)")
    .addOption(new Option("--admin-key <key>", "its key").env("KVFENCE_ADMIN_KEY"))
    .option("--json", "print JSON");
}
