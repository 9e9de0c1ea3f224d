import { isUtf8 } from "node:buffer";
import { invalid } from "../../apis/fields.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { Caller } from "../../identity/caller.ts";
import { digestOf, type RecordKey } from "../../state/records/records.ts";

const MAX_SESSION_LENGTH = 1024;

/** Claude Code's, Codex's and opencode's. The first two keep theirs in a sub-agent. */
const AGENT_HEADERS = [
  "x-claude-code-session-id",
  "session-id",
  "session_id",
  "x-opencode-session-id",
  "x-session-affinity",
];
/** opencode gives a sub-agent a session of its own, and names the one that started it. */
const PARENT_HEADER = "x-parent-session-id";
const SUB_AGENT_HEADERS = ["x-claude-code-agent-id", "x-openai-subagent", PARENT_HEADER];

/** The session whose label a request has. Its owner is a user, so no caller can name another's. */
export interface SessionName extends RecordKey {
  readonly from: "credential" | "header" | "agent" | "key" | "connection";
  /** It shares this session's label. */
  readonly parentId?: string;
}

export function sessionNameOf(caller: Caller, headers: RequestHeaders): SessionName {
  const owner = digestOf("user", caller.principal);
  const idOf = (name: string): string => digestOf("session", name);
  const { session: bound } = caller.identity;
  if (bound) return { owner, id: idOf(bound), from: "credential" };
  const named = sessionOf(headers);
  if (named) return { owner, id: idOf(named), from: "header" };

  const agents = AGENT_HEADERS.map((header) => headers[header]?.toString()).find(Boolean);
  if (agents === undefined) return { owner, id: digestOf("key", caller.keyId), from: "key" };
  const parent = headers[PARENT_HEADER]?.toString();
  return { owner, id: idOf(agents), from: "agent", parentId: parent ? idOf(parent) : undefined };
}

export function isFromSubAgent(headers: RequestHeaders): boolean {
  return SUB_AGENT_HEADERS.some((header) => headers[header]);
}

/** Most clients send a header's text as UTF-8, but browsers and Node send Latin-1. Both name one session. */
export function sessionOf(headers: RequestHeaders): string | undefined {
  const sent = headers["kvfence-session"]?.toString();
  if (!sent) return undefined;
  const bytes = Buffer.from(sent, "latin1");
  const session = isUtf8(bytes) ? bytes.toString() : sent;
  if (session.length > MAX_SESSION_LENGTH) {
    throw invalid("Kvfence-Session", `expected at most ${MAX_SESSION_LENGTH} characters`);
  }
  return session;
}
