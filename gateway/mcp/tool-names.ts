import { OWN_SERVER } from "../../proto/config/mcp.ts";
import type { ToolRule } from "../../proto/config/tools.ts";
import { findTool } from "../guards/labels/rule-lookup.ts";
import type { Caller } from "../identity/caller.ts";

const SEPARATOR = "__";
/** What Claude Code and Codex, and opencode, put before the tools of a server named kvfence. */
const CLIENT_PREFIXES = [`mcp__${OWN_SERVER}__`, `${OWN_SERVER}_`, ""];

export const ASK = joinName(OWN_SERVER, "ask");
export const EXCERPT = joinName(OWN_SERVER, "excerpt");

export function joinName(server: string, tool: string): string {
  return server + SEPARATOR + tool;
}

export function splitName(name: string): { server: string; tool: string } | undefined {
  const at = name.indexOf(SEPARATOR);
  if (at < 0) return undefined;
  return { server: name.slice(0, at), tool: name.slice(at + SEPARATOR.length) };
}

/** Each tool's name at `/mcp`, by every name under which a client may show it to its model. */
export function byModelsNames(names: readonly string[]): Map<string, string> {
  // Claude Code replaces a dot, and Codex a hyphen too. A tool's own name comes last, and so wins.
  const respelt = [/\W/g, /[^\w-]/g].flatMap((unwanted) =>
    names.map((name) => [name.replace(unwanted, "_"), name] as const),
  );
  const spellings = [...respelt, ...names.map((name) => [name, name] as const)];
  return new Map(
    CLIENT_PREFIXES.flatMap((prefix) =>
      spellings.map(([spelling, name]) => [prefix + spelling, name]),
    ),
  );
}

/** The rule of each policy that lists the tool. */
export function rulesOf({ tools }: Caller, name: string): ToolRule[] {
  return (tools?.policies ?? []).flatMap((policy) => findTool(policy, name)?.rule ?? []);
}

/** A credential is lent only where a policy says so. Having no table of tools does not allow them all. */
export function mayUseTool({ tools }: Caller, name: string): boolean {
  const tables = (tools?.policies ?? []).filter((policy) => policy.tools);
  const isGranted = tools?.granted?.includes(name) ?? true;
  return isGranted && tables.length > 0 && tables.every((policy) => findTool(policy, name));
}
