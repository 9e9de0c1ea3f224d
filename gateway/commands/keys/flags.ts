import { type Command, Option } from "commander";

export function addKeyCommands(program: Command): void {
  const keys = program.command("keys").description("manage API keys");

  const make = keys
    .command("new")
    .description("make a key, and add it to the keys file or print its line for the config")
    .option("--name <name>", "for logs, usage and budgets")
    .option("--tenant <name>", "the caller's tenant", "default")
    .option("--user <name>", "the caller (default: a new random name)")
    .option("--session <name>", "ties the key to one session")
    .option("--role <name>", "roles never share private state")
    .option("--policy <name>", "an entry of `policies`")
    .option("--expires <date>", "when it stops working, as in 2027-06-30")
    .addOption(
      new Option(
        "--proxy <tenants...>",
        "for a gateway in front, which names these tenants in x-team and their users in x-user",
      ).conflicts(["tenant", "user", "session"]),
    );
  withFileFlags(make).action(async (flags) => (await import("./new.ts")).runKeysNew(flags));

  const list = keys
    .command("list")
    .description("list the keys, without their secrets")
    .option("--tenant <name>", "only this tenant's");
  withFileFlags(list).action(async (flags) => (await import("./list.ts")).runKeysList(flags));

  const revoke = keys
    .command("revoke")
    .description("disable the keys in the keys file that match all that is given")
    .option("--name <name>", "a key's name")
    .option("--tenant <name>", "a tenant; all of its keys, unless narrowed")
    .option("--user <name>", "a user")
    .option("--id <digits>", "a key's id, as `keys list` shows it");
  withFileFlags(revoke).action(async (flags) => (await import("./revoke.ts")).runKeysRevoke(flags));
}

function withFileFlags(command: Command): Command {
  return command
    .option("-c, --config <file>", "use this config's keysFile, and check against the config")
    .addOption(new Option("--file <file>", "use this keys file").conflicts("config"))
    .option("--json", "print JSON");
}
