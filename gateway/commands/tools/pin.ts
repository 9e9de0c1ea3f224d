import { renameSync, writeFileSync } from "node:fs";
import { loadWithoutKeysFile } from "../../../proto/config/load.ts";
import type { McpServer } from "../../../proto/config/mcp.ts";
import { InputError, systemCodeOf } from "../../../proto/input/input-error.ts";
import { plural } from "../../../proto/report/numbers.ts";
import { withHiddenEscaped } from "../../../proto/report/printable.ts";
import { LOCK_FORMAT, type Lock, readLock } from "../../mcp/servers/lock-file.ts";
import { type Change, changesOf, fetchPins } from "../../mcp/servers/pin.ts";
import { ServerFailure } from "../../mcp/servers/server-failure.ts";
import { joinName } from "../../mcp/tool-names.ts";

interface PinFlags {
  readonly config: string;
  readonly server?: readonly string[];
  readonly check?: boolean;
  readonly token?: string;
  readonly json?: boolean;
}

/** `kvfence tools pin`. A server that cannot be asked keeps the pins that it has. */
export async function runPin(flags: PinFlags): Promise<void> {
  const { mcpServers, mcp } = loadWithoutKeysFile(flags.config);
  const servers = chosen(mcpServers, flags);
  const before = readLock(mcp.lockFile);
  const after = new Map([...before].filter(([name]) => flags.server || name in mcpServers));
  const failures: { server: string; reason: string }[] = [];
  const leftOut = new Set<string>();
  for (const [server, settings] of servers) {
    try {
      const onMalformed = (tool: string): void => void leftOut.add(joinName(server, tool));
      after.set(server, await fetchPins(settings, flags.token, onMalformed));
    } catch (error) {
      if (!(error instanceof ServerFailure)) throw error;
      failures.push({ server, reason: error.message });
    }
  }

  const changes = [...new Set([...before.keys(), ...after.keys()])].flatMap((server) =>
    changesOf(server, before.get(server), after.get(server)),
  );
  const isWritten = changes.length > 0 && !flags.check;
  if (isWritten) writeLock(mcp.lockFile, after);
  if (failures.length > 0 || (flags.check && changes.length > 0)) process.exitCode = 1;
  if (flags.json) {
    const report = { schemaVersion: 1, lockFile: mcp.lockFile, isWritten, changes, failures };
    console.log(withHiddenEscaped(JSON.stringify({ ...report, leftOut: [...leftOut] })));
    return;
  }
  for (const change of changes) console.log(withHiddenEscaped(describe(change)));
  for (const { server, reason } of failures)
    console.error(`${server} is not pinned anew: ${reason}.`);
  for (const name of leftOut) {
    const advice = 'its definition is not valid MCP. Its schemas must have the type "object".';
    console.error(withHiddenEscaped(`${JSON.stringify(name)} is left out: ${advice}`));
  }
  const written = `Wrote ${mcp.lockFile}. Review it, and then start or reload the gateway.`;
  console.log(
    `${plural(changes.length, "change")}. ${isWritten ? written : "Nothing was written."}`,
  );
}

function chosen(servers: Record<string, McpServer>, flags: PinFlags): [string, McpServer][] {
  const names = flags.server ?? Object.keys(servers);
  if (names.length === 0) throw new InputError(`${flags.config}: there are no mcpServers`);
  return names.map((name) => {
    const settings = Object.hasOwn(servers, name) ? servers[name] : undefined;
    if (settings === undefined) throw new InputError(`--server: no MCP server is named ${name}`);
    if (settings.exchange && flags.token === undefined) {
      throw new InputError(`${name} uses exchange, so give a token of yours in KVFENCE_TOKEN`);
    }
    return [name, settings];
  });
}

/** A gateway that reloads meanwhile sees the old file or the new one. */
function writeLock(path: string, lock: Lock): void {
  const text = JSON.stringify({ version: LOCK_FORMAT, servers: Object.fromEntries(lock) }, null, 2);
  try {
    writeFileSync(`${path}.draft`, `${withHiddenEscaped(text)}\n`);
    renameSync(`${path}.draft`, path);
  } catch (error) {
    throw new InputError(`${path} cannot be written (${systemCodeOf(error)})`);
  }
}

function describe({ server, tool, kind, fields }: Change): string {
  const name = tool === undefined ? `the server ${server}` : JSON.stringify(joinName(server, tool));
  const lines = fields.flatMap(({ field, before, after }) => [
    ...(before === undefined ? [] : [`  - ${field}: ${JSON.stringify(before)}`]),
    ...(after === undefined ? [] : [`  + ${field}: ${JSON.stringify(after)}`]),
  ]);
  return [`${kind} ${name}`, ...lines].join("\n");
}
