import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { RequestHeaders } from "../core/headers.ts";
import type { JsonObject } from "../core/request.ts";
import { covers, join, type Label, UNRESTRICTED } from "../guards/labels/label.ts";
import { assignsAnyLabels, resultLabeller } from "../guards/labels/rule-lookup.ts";
import { Attempts } from "../guards/sessions/attempts.ts";
import { countOf, withCount } from "../guards/sessions/counts.ts";
import type { Session } from "../guards/sessions/session-labels.ts";
import { endUsersOf, type SessionName, sessionNameOf } from "../guards/sessions/session-name.ts";
import type { Step } from "../guards/sessions/session-record.ts";
import { worstSessionLabel } from "../guards/sessions/worst-label.ts";
import type { Caller, ToolRules } from "../identity/caller.ts";
import { digestOf } from "../state/records/records.ts";
import type { Live } from "./live-sessions.ts";
import type { BrokerParts } from "./parts.ts";

export const CONNECTION_HEADER = "mcp-session-id";

const codexCallSchema = z.object({
  params: z.object({
    _meta: z.object({ "x-codex-turn-metadata": z.object({ session_id: z.string().min(1) }) }),
  }),
});

type SessionParts = Pick<BrokerParts, "latest" | "sessions" | "liveSessions">;

/** The session that one request to `/mcp` belongs to, and its label. */
export class ClientSession {
  /** Where the client names none, its connection is its session. */
  readonly name: SessionName;
  readonly isNamed: boolean;
  readonly isOpening: boolean;
  /** Empty, or the one that the request names. */
  readonly endUsers: readonly string[];
  /** Those of all its user's keys, if any of them uses labels. */
  readonly #userRules: ToolRules | undefined;
  /** No gateway keeps anything under it. It says which session the connection began in. */
  readonly connectionId: string | undefined;
  readonly attempts: Attempts | undefined;
  readonly #caller: Caller;
  readonly #parts: SessionParts;
  /** The session that the connection was opened in, and whether that was before this request. */
  readonly #opened: SessionName;
  readonly #isContinuation: boolean;
  #known: { readonly own: Session; readonly live: Live } | undefined;

  constructor(
    caller: Caller,
    headers: RequestHeaders,
    message: JsonObject,
    parts: SessionParts,
    isStateless = false,
  ) {
    const isOpening = message.method === (isStateless ? "server/discover" : "initialize");
    const endUsers = endUsersOf(caller, headers);
    const given = sessionNameOf(caller, headers, endUsers);
    // One connection may serve several end users, and goes on only for the one who opened it.
    const whose = given.endUser === undefined ? [] : [given.endUser];
    const prefix = `${[given.id, ...whose].join("-")}.`;
    const ownId = isOpening ? prefix + randomUUID() : headers[CONNECTION_HEADER]?.toString();
    const connectionId = isStateless ? undefined : ownId;
    const opened: SessionName =
      given.from === "key" && connectionId !== undefined
        ? { ...given, id: digestOf("connection", connectionId, ...whose), from: "connection" }
        : given;
    const codexId = given.from === "key" ? codexSessionIn(message) : undefined;

    this.connectionId = connectionId;
    this.name = codexId ? sessionNameOf(caller, { "session-id": codexId }, endUsers) : opened;
    this.isNamed = given.from !== "key" || codexId !== undefined;
    this.endUsers = endUsers;
    this.#userRules = parts.latest.keyring.userRules.of(caller);
    this.#opened = opened;
    this.attempts = Attempts.for(caller.tools, (name, added) => this.count(name, added));
    this.#caller = caller;
    this.#parts = parts;
    this.isOpening = isOpening;
    // Nothing in a stateless request shows that it is the first, so its session's record must be there.
    this.#isContinuation = !isOpening && (connectionId?.startsWith(prefix) ?? isStateless);
  }

  /** What a call is judged under, read afresh. Nothing if no label applies. */
  async label(sent: Label | undefined): Promise<Label | undefined> {
    if (this.#labelling === undefined) return this.#sentLabel(sent);
    const { own, live } = await this.#store(sent ?? UNRESTRICTED);
    if (this.isNamed) return own.label;
    const missing = live.isIncomplete ? this.#worstLabel() : UNRESTRICTED;
    return join(own.label, missing, ...live.sessions.map(({ label }) => label));
  }

  resultLabelOf(tool: string, args: JsonObject): Label {
    const rules = this.#labelling;
    return rules ? resultLabeller(rules, tool)(JSON.stringify(args)) : UNRESTRICTED;
  }

  /** Resolves once every session that may be shown a value with this label has that label. */
  async tighten(label: Label): Promise<void> {
    if (this.#known === undefined) return;
    const { own } = this.#known;
    const isKnown = !own.hasEndUsers && covers(own.label, label);
    const { live } = isKnown ? this.#known : await this.#store(label);
    if (this.isNamed) return;

    const { owner } = this.name;
    const shown = live.sessions.filter((each) => each.hasModel && !covers(each.label, label));
    if (shown.length === 0) return;
    const step = { label, past: "some", worstLabel: () => this.#worstLabel() } as const;
    for (const { id, endUser, from = "key" } of shown) {
      await this.#parts.sessions.tighten({ owner, id, endUser, from }, step);
    }
    await this.#parts.liveSessions.noteTightened(owner, shown, label);
  }

  /**
   * Adds to one of the session's counts, and resolves with the sum. A connection that names no
   * session may serve any that is live, and may have replaced another connection.
   */
  async count(name: string, added: number): Promise<number> {
    const { sessions, liveSessions } = this.#parts;
    const { own } = this.#known ?? (await this.#store(UNRESTRICTED));
    const worstLabel = (): Label => this.#worstLabel();
    const ownCount = await sessions.count(own, name, added, worstLabel);
    const live = await liveSessions.note(withCount(own, name, ownCount), { isContinuation: true });
    if (this.isNamed) return ownCount;
    if (live.isIncomplete) return Infinity;

    const ofModels = live.sessions.filter(({ hasModel }) => hasModel);
    const byRoot = new Map(ofModels.map((each) => [each.rootId ?? each.id, each]));
    byRoot.delete(own.id);
    const counts = await Promise.all(
      Array.from(byRoot.values(), (each) =>
        sessions.count({ ...each, owner: own.owner }, name, added, worstLabel),
      ),
    );
    const ofConnections = live.sessions
      .filter(({ hasModel }) => !hasModel)
      .reduce((sum, each) => sum + countOf(each.counts, name), 0);
    return Math.max(ownCount, ofConnections, ...counts);
  }

  /** A key that assigns no labels goes by those that its user's other keys assign. */
  get #labelling(): ToolRules | undefined {
    return [this.#caller.tools, this.#userRules].find(assignsAnyLabels);
  }

  /** Where only runtimes send labels, a session keeps them if it has a name. */
  async #sentLabel(sent: Label | undefined): Promise<Label | undefined> {
    const { sessions } = this.#parts;
    if (!this.isNamed || this.#userRules === undefined) return sent;
    if (sent === undefined) {
      const stored = await sessions.peek(this.name);
      return covers(UNRESTRICTED, stored) ? undefined : stored;
    }
    const step = { label: sent, past: "imported", worstLabel: () => this.#worstLabel() } as const;
    return (await sessions.tighten(this.name, step)).label;
  }

  async #store(label: Label): Promise<{ own: Session; live: Live }> {
    const { sessions, liveSessions } = this.#parts;
    const step = (added: Label, isContinuation: boolean): Step => ({
      label: added,
      past: isContinuation ? "some" : "none",
      worstLabel: () => this.#worstLabel(),
    });
    // A session that a call names may be new, unless its connection's own record has been lost.
    const isContinuation =
      this.name === this.#opened
        ? this.#isContinuation
        : (await sessions.tighten(this.#opened, step(UNRESTRICTED, this.#isContinuation))).isLost;
    const own = await sessions.tighten(this.name, step(label, isContinuation));
    this.#known = {
      own,
      live: await liveSessions.note(own, { isContinuation: this.#isContinuation }),
    };
    return this.#known;
  }

  #worstLabel(): Label {
    return worstSessionLabel(this.#caller, this.#parts.latest.keyring);
  }
}

/** Codex names its session in each call, as it does in a header to its model. */
function codexSessionIn(message: JsonObject): string | undefined {
  return codexCallSchema.safeParse(message).data?.params._meta["x-codex-turn-metadata"].session_id;
}
