import type { IncomingHttpHeaders } from "node:http";
import type { Scope } from "../../kvcache/domain.ts";
import { SCOPES } from "../../proto/config/policies.ts";
import type { Sender } from "./plan.ts";
import { LOAD_NAME } from "./senders.ts";

/** Counts the replies in which kvfence says that it gave a sender less reuse than it should have. */
export class ScopeWatch {
  narrowedCount = 0;
  readonly #expected: Map<string, Scope>;

  /** A resumed audit keeps the scopes that it began with, as a sender may be narrowed by now. */
  constructor(earlier: Record<string, Scope> = {}) {
    this.#expected = new Map(Object.entries(earlier));
  }

  /** By sender: its policy's scope, or else that of its first reply. */
  get expected(): Record<string, Scope> {
    return Object.fromEntries(this.#expected);
  }

  note({ name, scope: promised }: Sender, headers: IncomingHttpHeaders): void {
    const scope = SCOPES.find((one) => one === headers["kvfence-scope"]);
    // A load is fresh text, so its scope changes nothing.
    if (scope === undefined || name === LOAD_NAME) return;
    const expected = this.#expected.get(name) ?? promised ?? scope;
    this.#expected.set(name, expected);
    if (SCOPES.indexOf(scope) > SCOPES.indexOf(expected)) this.narrowedCount++;
  }
}
