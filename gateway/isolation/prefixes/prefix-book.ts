import type { Prefix } from "./prefix.ts";

export type PrefixChange = Readonly<Record<"added" | "removed", readonly Prefix[]>>;

/** The prefixes that are in force on this gateway, the operator's and the applications'. */
export class PrefixBook {
  readonly #byId = new Map<string, Prefix>();
  readonly #watchers = new Set<(change: PrefixChange) => void>();

  [Symbol.iterator](): Iterator<Prefix> {
    return this.#byId.values();
  }

  /** Adding a prefix that it has, or removing one that it lacks, changes nothing. */
  apply(change: Partial<PrefixChange>): void {
    const removed = (change.removed ?? []).filter(({ id }) => this.#byId.delete(id));
    const added = (change.added ?? []).filter(({ id }) => !this.#byId.has(id));
    for (const prefix of added) this.#byId.set(prefix.id, prefix);
    if (added.length + removed.length === 0) return;
    for (const watcher of this.#watchers) watcher({ added, removed });
  }

  /** Returns the function that stops it. */
  watch(watcher: (change: PrefixChange) => void): () => void {
    this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }
}
