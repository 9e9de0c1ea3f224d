import { LRUCache } from "lru-cache";

/**
 * What the probe tests, each on its own: the seal on private chat requests, the seal on text
 * completions, the marker after a public prompt, and a request to leave the cache out.
 */
export type Mechanism = "chat" | "text" | "public" | "uncached";

/** What a server says of its process. Any of it may be unknown. */
export interface ProcessFacts {
  readonly version?: string;
  /** Differs from one start to the next. */
  readonly start?: string;
}

const MAX_REMEMBERED_SERVERS = 16_384;

export function isAnotherProcess(before: ProcessFacts, after: ProcessFacts): boolean {
  return (["version", "start"] as const).some(
    (fact) =>
      before[fact] !== undefined && after[fact] !== undefined && before[fact] !== after[fact],
  );
}

/** What one server's cache may hold. Being unreachable does not empty a cache, so this outlasts that. */
export class ServerHistory {
  /** Changes when the server restarts or is reopened. No proof from an earlier run counts. */
  run = 0;
  /** It has been sent private prompts, which a leak would lay open. */
  holdsPrivateState = false;
  /** A restart does not lower the bar again. */
  hasEverLeaked = false;
  /** No later probe takes anything out of this. */
  readonly leaking = new Set<Mechanism>();
  #process: ProcessFacts = {};

  /** `mayHaveServed` is true if callers' requests could already have reached this process. */
  noteProcess(process: ProcessFacts, mayHaveServed: boolean): void {
    if (isAnotherProcess(this.#process, process)) {
      const holdsPrivateState = mayHaveServed && this.holdsPrivateState;
      this.reopen();
      this.holdsPrivateState = holdsPrivateState;
      this.#process = {};
    }
    const { version = this.#process.version, start = this.#process.start } = process;
    this.#process = { version, start };
  }

  reopen(): void {
    this.run++;
    this.holdsPrivateState = false;
    this.leaking.clear();
  }
}

/** One for each gateway, so that neither a reload nor a lapse in DNS forgets a leak. */
export class ServerHistories {
  readonly #byName = new LRUCache<string, Map<string, ServerHistory>>({
    max: MAX_REMEMBERED_SERVERS,
  });

  /** A server that was given the wrong `engine` leaks under that one alone. */
  of(replicaName: string, engine: string): ServerHistory {
    const byEngine = this.#byName.get(replicaName) ?? new Map<string, ServerHistory>();
    const history = byEngine.get(engine) ?? new ServerHistory();
    this.#byName.set(replicaName, byEngine.set(engine, history));
    return history;
  }

  /** Forgets the leaks of the server at `url`, on all its ranks. Returns the replicas that had one. */
  reopen(url: string): string[] {
    const reopened = new Set<string>();
    for (const [name, byEngine] of this.#byName) {
      if (name !== url && !name.startsWith(`${url}#`)) continue;
      for (const history of byEngine.values()) {
        if (history.leaking.size === 0) continue;
        history.reopen();
        reopened.add(name);
      }
    }
    return [...reopened].sort();
  }
}
