import type { Tool } from "@modelcontextprotocol/server";
import { GatewayError } from "../core/errors.ts";
import { sessionNameOf } from "../guards/sessions/session-name.ts";
import type { Exchange } from "../pipeline/context.ts";

/** From this revision on, MCP has no handshake and no session, and headers repeat parts of a body. */
export const STATELESS_REVISION = "2026-07-28";

/**
 * A key's unnamed clients would share their handles, and one label that never starts afresh.
 * A client that negotiates takes this refusal as its cue to open a connection.
 */
export function checkSessionNamed({ caller, headers }: Exchange): void {
  if (sessionNameOf(caller, headers).from !== "key") return;
  const problem = `With MCP ${STATELESS_REVISION}, name a session in the header Kvfence-Session.`;
  throw new GatewayError("invalid_request", problem);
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
