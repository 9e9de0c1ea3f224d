import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { RequestHeaders } from "../core/headers.ts";
import type { JsonObject } from "../core/request.ts";
import { covers, join, type Label, UNRESTRICTED } from "../guards/labels/label.ts";
import { assignsAnyLabels, worstLabelOf } from "../guards/labels/rule-lookup.ts";
import type { Session, SessionLabels, Step } from "../guards/sessions/session-labels.ts";
import { type SessionName, sessionNameOf } from "../guards/sessions/session-name.ts";
import type { Caller } from "../identity/caller.ts";
import { digestOf } from "../state/records/records.ts";
import type { Live, LiveSessions } from "./live-sessions.ts";

export const CONNECTION_HEADER = "mcp-session-id";

const codexCallSchema = z.object({
  params: z.object({
    _meta: z.object({ "x-codex-turn-metadata": z.object({ session_id: z.string().min(1) }) }),
  }),
});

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
  /** The session that the connection was opened in, and whether that was before this request. */
  readonly #opened: SessionName;
  readonly #goesOn: boolean;
  #known: { readonly own: Session; readonly live: Live } | undefined;

  constructor(caller: Caller, headers: RequestHeaders, message: JsonObject, parts: SessionParts) {
    const isOpening = message.method === "initialize";
    const given = sessionNameOf(caller, headers);
    const prefix = `${given.id}.`;
    const connectionId = isOpening ? prefix + randomUUID() : headers[CONNECTION_HEADER]?.toString();
    const opened: SessionName =
      given.from === "key" && connectionId !== undefined
        ? { owner: given.owner, id: digestOf("connection", connectionId), from: "connection" }
        : given;
    const codexId = given.from === "key" ? codexSessionIn(message) : undefined;

    this.connectionId = connectionId;
    this.name = codexId ? sessionNameOf(caller, { "session-id": codexId }) : opened;
    this.isNamed = given.from !== "key" || codexId !== undefined;
    this.#opened = opened;
    this.#caller = caller;
    this.#parts = parts;
    this.#goesOn = !isOpening && (connectionId?.startsWith(prefix) ?? false);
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
    const step = (added: Label, goesOn: boolean): Step => ({
      label: added,
      past: goesOn ? "some" : "none",
      worstLabel: () => this.#worstLabel(),
    });
    // A session that a call names may be new, unless its connection's own record has been lost.
    const goesOn =
      this.name === this.#opened
        ? this.#goesOn
        : (await sessions.tighten(this.#opened, step(UNRESTRICTED, this.#goesOn))).isLost;
    const own = await sessions.tighten(this.name, step(label, goesOn));
    this.#known = { own, live: await liveSessions.note(own, { goesOn: this.#goesOn }) };
    return this.#known;
  }

  #worstLabel(): Label {
    const { tools } = this.#caller;
    return tools ? worstLabelOf(tools) : UNRESTRICTED;
  }
}

/** Codex names its session in each call, as it does in a header to its model. */
function codexSessionIn(message: JsonObject): string | undefined {
  return codexCallSchema.safeParse(message).data?.params._meta["x-codex-turn-metadata"].session_id;
}
