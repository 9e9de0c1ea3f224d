import { randomUUID } from "node:crypto";
import type { RequestHeaders } from "../core/headers.ts";
import { covers, join, type Label, UNRESTRICTED } from "../guards/labels/label.ts";
import { assignsAnyLabels, worstLabelOf } from "../guards/labels/rule-lookup.ts";
import type { Past } from "../guards/sessions/past.ts";
import type { Session, SessionLabels } from "../guards/sessions/session-labels.ts";
import { type SessionName, sessionNameOf } from "../guards/sessions/session-name.ts";
import type { Caller } from "../identity/caller.ts";
import { digestOf } from "../state/records/records.ts";
import type { Live, LiveSessions } from "./live-sessions.ts";

export const CONNECTION_HEADER = "mcp-session-id";

export interface SessionParts {
  readonly sessions: SessionLabels;
  readonly liveSessions: LiveSessions;
}

/** The session that one request to `/mcp` belongs to, and its label. */
export class ClientSession {
  /** Where the client names none, its connection is its session. */
  readonly name: SessionName;
  readonly isNamed: boolean;
  /** No gateway keeps anything under it. It says which session the connection began in. */
  readonly connectionId: string | undefined;
  readonly #caller: Caller;
  readonly #parts: SessionParts;
  readonly #past: Past;
  #known: { readonly own: Session; readonly live: Live } | undefined;

  constructor(caller: Caller, headers: RequestHeaders, isOpening: boolean, parts: SessionParts) {
    const given = sessionNameOf(caller, headers);
    const prefix = `${given.id}.`;
    const connectionId = isOpening ? prefix + randomUUID() : headers[CONNECTION_HEADER]?.toString();
    this.connectionId = connectionId;
    this.isNamed = given.from !== "key";
    this.name =
      this.isNamed || connectionId === undefined
        ? given
        : { owner: given.owner, id: digestOf("connection", connectionId), from: "connection" };
    this.#caller = caller;
    this.#parts = parts;
    this.#past = !isOpening && connectionId?.startsWith(prefix) ? "some" : "none";
  }

  /** What a call is judged under, read afresh. Nothing if no label applies. */
  async label(sent: Label | undefined): Promise<Label | undefined> {
    if (!assignsAnyLabels(this.#caller.tools)) return sent;
    const { own, live } = await this.#store(sent ?? UNRESTRICTED);
    if (this.isNamed) return own.label;
    const missing = live.isIncomplete ? this.#worstLabel() : UNRESTRICTED;
    return join(own.label, missing, ...live.sessions.map(({ label }) => label));
  }

  /** Resolves once every session that may be shown a value with this label has that label. */
  async tighten(label: Label): Promise<void> {
    if (this.#known === undefined) return;
    const isKnown = covers(this.#known.own.label, label);
    const { live } = isKnown ? this.#known : await this.#store(label);
    if (this.isNamed) return;

    const { owner } = this.name;
    const ids = live.sessions
      .filter((session) => session.hasModel && !covers(session.label, label))
      .map(({ id }) => id);
    if (ids.length === 0) return;
    const step = { label, past: "some", worstLabel: () => this.#worstLabel() } as const;
    for (const id of ids) await this.#parts.sessions.tighten({ owner, id, from: "key" }, step);
    await this.#parts.liveSessions.noteTightened(owner, ids, label);
  }

  async #store(label: Label): Promise<{ own: Session; live: Live }> {
    const { sessions, liveSessions } = this.#parts;
    const step = { label, past: this.#past, worstLabel: () => this.#worstLabel() };
    const own = await sessions.tighten(this.name, step);
    this.#known = { own, live: await liveSessions.note(own, { goesOn: this.#past === "some" }) };
    return this.#known;
  }

  #worstLabel(): Label {
    const { tools } = this.#caller;
    return tools ? worstLabelOf(tools) : UNRESTRICTED;
  }
}
