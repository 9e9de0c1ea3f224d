import { type Command, Option } from "commander";

export function addToolCommands(program: Command): void {
  program
    .command("tools")
    .description("manage the tools that the gateway dispatches")
    .command("pin")
    .description("record the MCP servers' tool definitions in the lock file, and show what changed")
    .requiredOption("-c, --config <file>", "the config file")
    .option("--server <name...>", "only these servers")
    .option("--check", "write nothing, and exit with 1 if anything has changed")
    .addOption(
      new Option("--token <token>", "yours, for a server with exchange").env("KVFENCE_TOKEN"),
    )
    .option("--json", "print JSON")
    .action(async (flags) => (await import("./pin.ts")).runPin(flags));

  const approvals = program.command("approvals").description("decide tool calls that are held");
  const list = approvals.command("list").description("show the calls that you may decide");
  withApproverFlags(list).action(async (flags) => (await import("./approvals.ts")).runList(flags));
  for (const decision of ["approve", "deny"]) {
    const command = approvals.command(`${decision} <id>`).description(`${decision} one call`);
    withApproverFlags(command).action(async (id, flags) =>
      (await import("./approvals.ts")).runDecide(id, decision, flags),
    );
  }
}

function withApproverFlags(command: Command): Command {
  const key = new Option("--key <key>", "your own API key or token").env("KVFENCE_APPROVER_KEY");
  return command
    .option("--url <url>", "the admin listener (default: http://127.0.0.1:8081)")
    .addOption(key.makeOptionMandatory())
    .option("--json", "print JSON");
}
