import type { Config } from "../../proto/config/config.ts";
import { OWN_SERVER } from "../../proto/config/mcp.ts";
import { matchesPattern } from "../../proto/support/name-pattern.ts";
import { findTool } from "../guards/labels/rule-lookup.ts";
import { readLock } from "./servers/lock-file.ts";
import { ASK, EXCERPT, joinName, splitName } from "./tool-names.ts";

/** It reads the lock file, and throws if that is damaged. */
export function* mcpWarnings({ mcpServers, mcp, policies }: Config): Generator<string> {
  const lock = readLock(mcp.lockFile);
  const known = [EXCERPT, ...(mcp.reader ? [ASK] : [])];
  const pinnedServers = [OWN_SERVER];
  for (const [server, { url }] of Object.entries(mcpServers)) {
    const pinned = lock.get(server);
    if (pinned?.url !== url) {
      yield `the MCP server ${server} is not pinned at its URL, so it offers nothing; run kvfence tools pin`;
      continue;
    }
    const names = Object.keys(pinned.tools).map((tool) => joinName(server, tool));
    const all = Object.values(policies);
    if (!names.some((name) => all.some((policy) => findTool(policy, name)))) {
      yield `no policy lists a tool of the MCP server ${server}, so nobody is offered any`;
    }
    known.push(...names);
    pinnedServers.push(server);
  }

  for (const [name, { tools = {} }] of Object.entries(policies)) {
    const served = known.filter((tool) => splitName(tool)?.server !== OWN_SERVER);
    for (const [pattern, { handle }] of Object.entries(tools)) {
      if (!handle || served.some((tool) => matchesPattern(pattern, tool))) continue;
      yield `the policy ${name} gives ${pattern} a handle, which only a server's pinned tool can return`;
    }
    const takers = Object.values(tools).flatMap(({ handle }) => handle?.tools ?? []);
    for (const pattern of new Set([...Object.keys(tools), ...takers])) {
      const isOurs = pinnedServers.includes(splitName(pattern)?.server ?? "");
      if (isOurs && !known.some((tool) => matchesPattern(pattern, tool))) {
        yield `the policy ${name} names the tool ${pattern}, which its server does not have`;
      }
    }
  }
}
