import { Counter, type Registry } from "prom-client";

type Labels = Readonly<Record<string, string>>;

/** Each level is one label's value. The last holds what its series has gained since it was read. */
class Branch {
  readonly children = new Map<string | undefined, Branch>();
  unread: number | undefined;
}

/**
 * A counter that hands its sums to prom-client only when it is read. That library builds and hashes a
 * key for every increment, and each request makes nine.
 */
export class Tally {
  readonly #counter: Counter;
  readonly #labelNames: readonly string[];
  readonly #root = new Branch();
  readonly #gains: { readonly labels: Labels; readonly branch: Branch }[] = [];

  constructor(name: string, help: string, labelNames: readonly string[], registry: Registry) {
    const collect = (): void => this.#handOver();
    this.#counter = new Counter({ name, help, labelNames, registers: [registry], collect });
    this.#labelNames = labelNames;
  }

  inc(labels: Labels = {}, amount = 1): void {
    // Refused only when it is read, such an amount would fail a whole scrape.
    if (!(Number.isFinite(amount) && amount >= 0)) throw new RangeError("a counter can only rise");
    let branch = this.#root;
    for (const name of this.#labelNames) {
      let child = branch.children.get(labels[name]);
      if (child === undefined) {
        child = new Branch();
        branch.children.set(labels[name], child);
      }
      branch = child;
    }
    if (branch.unread === undefined) this.#gains.push({ labels, branch });
    branch.unread = (branch.unread ?? 0) + amount;
  }

  get(): ReturnType<Counter["get"]> {
    return this.#counter.get();
  }

  #handOver(): void {
    for (const { labels, branch } of this.#gains.splice(0)) {
      this.#counter.inc(labels, branch.unread);
      branch.unread = undefined;
    }
  }
}
