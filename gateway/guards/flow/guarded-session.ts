import { unavailable } from "../../state/records/records.ts";
import { covers, type Label, UNRESTRICTED } from "../labels/label.ts";
import type { Past } from "../sessions/past.ts";
import type { Session, SessionLabels } from "../sessions/session-labels.ts";
import type { SessionName } from "../sessions/session-name.ts";
import type { DispatchLink } from "./dispatch-link.ts";

export interface SessionParts {
  readonly sessions: SessionLabels;
  readonly broker?: DispatchLink;
}

interface Binding {
  readonly name: SessionName;
  /** The gateway labels its results, and so keeps a record even of a session that has seen nothing. */
  readonly isLabelled: boolean;
  readonly worstLabel: () => Label;
}

/** The session whose label binds one request to a model. */
export class GuardedSession {
  readonly name: SessionName;
  /** As the request's last step has left it. */
  stored: Session | undefined;
  readonly #binding: Binding;
  readonly #parts: SessionParts;

  constructor(binding: Binding, parts: SessionParts) {
    this.name = binding.name;
    this.#binding = binding;
    this.#parts = parts;
  }

  /** Resolves with the session's label, once `label` is joined to it. Counting tokens is no step. */
  async tighten(label: Label, past: Past, isCount: boolean): Promise<Label> {
    const { name, isLabelled, worstLabel } = this.#binding;
    const { sessions, broker } = this.#parts;
    if (isCount || (!isLabelled && covers(UNRESTRICTED, label))) return sessions.peek(name);
    this.stored = await sessions.tighten(name, { label, past, worstLabel });
    await broker?.noteSession(this.stored);
    return this.stored.label;
  }

  /** Adds to one of the session's counts, and resolves with the sum. */
  async count(name: string, added: number): Promise<number> {
    if (this.stored === undefined) throw unavailable();
    return this.#parts.sessions.count(this.stored, name, added, this.#binding.worstLabel);
  }
}
