import { parseJson } from "../../../proto/support/json.ts";
import { endUsersIn, nameIn } from "../../apis/caller-names.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { Caller } from "../../identity/caller.ts";
import { digestOf, type RecordKey } from "../../state/records/records.ts";

/** End users' records are spread over 4,096 groups, so that they are bounded and none crowds out the rest. */
const END_USER_GROUP_DIGITS = 3;
/** How many end users one such group has room for. */
export const END_USER_ROOM = 1000;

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

export const SESSION_SOURCES = ["credential", "header", "agent", "key", "connection"] as const;

/** The session whose label a request has. Its owner is a user, so no caller can name another's. */
export interface SessionName extends RecordKey {
  readonly from: (typeof SESSION_SOURCES)[number];
  /** It shares this session's label. */
  readonly parentId?: string;
  /** A digest of the end user's names, if the request has any. */
  readonly endUser?: string;
  /** Its policy takes no request that names no end user. */
  readonly needsEndUser?: boolean;
}

export function sessionNameOf(
  caller: Caller,
  headers: RequestHeaders,
  endUsers: readonly string[] = [],
): SessionName {
  const agents = AGENT_HEADERS.map((header) => headers[header]?.toString()).find(Boolean);
  const isPerson = (name: string): boolean =>
    name.trim() !== "" && !(agents && namesConversation(name, agents));
  const names = [...new Set(endUsers.filter(isPerson))].sort();
  const session = sharedNameOf(caller, headers, agents);
  if (names.length === 0) return session;
  const needsEndUser = caller.policy.endUsers === "require";
  return { ...session, endUser: digestOf("end user", ...names), needsEndUser };
}

/** The session that a request would be in if its `Kvfence-Session` said `name`. */
export function sessionNamed(caller: Caller, name: string, endUsers: string[]): SessionName {
  const asHeader = Buffer.from(name).toString("latin1");
  return sessionNameOf(caller, { "kvfence-session": asHeader }, endUsers);
}

/** Claude Code's name for its user holds the session's id: in JSON, or at its end in older versions. */
function namesConversation(name: string, sessionId: string): boolean {
  if (!name.includes(sessionId)) return false;
  return name.endsWith(`_session_${sessionId}`) || Object(parseJson(name)).session_id === sessionId;
}

/**
 * Whether each end user has a label of their own under this name. A session that a credential binds
 * must not be left by naming someone else, and an agent's is one conversation whoever is named.
 */
export function isPerEndUser({ endUser, from }: SessionName): boolean {
  return endUser !== undefined && (from === "key" || from === "header");
}

/** Where an end user's own copy of a record is kept. */
export function endUserKeyOf({ owner, id }: RecordKey, endUser: string | undefined): RecordKey {
  if (endUser === undefined) return { owner, id };
  const group = endUser.slice(0, END_USER_GROUP_DIGITS);
  return { owner: digestOf("end users", owner, group), id: digestOf(endUser, id) };
}

function sharedNameOf(
  caller: Caller,
  headers: RequestHeaders,
  agents: string | undefined,
): SessionName {
  const owner = digestOf("user", caller.principal);
  const idOf = (name: string): string => digestOf("session", name);
  const { session: bound } = caller.identity;
  if (bound) return { owner, id: idOf(bound), from: "credential" };
  const named = sessionOf(headers);
  if (named) return { owner, id: idOf(named), from: "header" };

  if (agents === undefined) return { owner, id: digestOf("key", caller.keyId), from: "key" };
  const parent = headers[PARENT_HEADER]?.toString();
  return { owner, id: idOf(agents), from: "agent", parentId: parent ? idOf(parent) : undefined };
}

export function isFromSubAgent(headers: RequestHeaders): boolean {
  return SUB_AGENT_HEADERS.some((header) => headers[header]);
}

export function sessionOf(headers: RequestHeaders): string | undefined {
  return nameIn(headers["kvfence-session"], "Kvfence-Session");
}

/** A request to `/mcp` has no field for its end user, and so names one in a header. */
export function endUsersOf({ policy }: Caller, headers: RequestHeaders): string[] {
  if (policy.endUsers === "ignore") return [];
  return [...new Set(endUsersIn(headers))].filter((name) => name.trim() !== "");
}
