import type { Tool } from "@modelcontextprotocol/server";
import type { JsonObject } from "../core/request.ts";
import { sessionNameOf } from "../guards/sessions/session-name.ts";
import type { Exchange } from "../pipeline/context.ts";

/** From this revision on, MCP has no handshake and no session, and headers repeat parts of a body. */
export const STATELESS_REVISION = "2026-07-28";

/**
 * Claude Code names no session by itself, and opens a connection if the stateless revision is refused.
 * Without one, all its conversations would share its key's label, which never starts afresh.
 */
export function needsConnection({ caller, headers }: Exchange, { method }: JsonObject): boolean {
  if (method !== "server/discover") return false;
  const isClaudeCode = String(headers["user-agent"]).startsWith("claude-code/");
  return isClaudeCode && sessionNameOf(caller, headers).from === "key";
}

/** A tool as a client of the stateless revision, or of an earlier one, is offered it. */
export function offeredAs(tool: Tool, isStateless: boolean): Tool {
  if (!isStateless) {
    // Earlier revisions can describe only a result that is an object.
    return tool.outputSchema?.type === "object" ? tool : { ...tool, outputSchema: undefined };
  }
  // Only the body is judged, so a client is not asked to copy arguments into headers.
  const withoutMirror = (key: string, value: unknown): unknown =>
    key === "x-mcp-header" && typeof value === "string" ? undefined : value;
  return { ...tool, inputSchema: JSON.parse(JSON.stringify(tool.inputSchema, withoutMirror)) };
}
