import { LRUCache } from "lru-cache";
import { FencedModels } from "../state/fenced-models.ts";
import type { GrammarKind } from "./grammars.ts";

/**
 * What the probe tests, each on its own.
 * - The seal on private text: in a user message (`chat`), in the `system` text, in `tools`, and in a
 *   `text` completion.
 * - The marker after a public prompt, with no tools (`public`) and with private ones (`publicTools`).
 * - A request to leave the cache out (`uncached`), and our `plugin`.
 * - On a server that embeds or reranks: the salt on an input that is alone, first or later.
 */
export type Mechanism =
  | ("chat" | "system" | "tools" | "text")
  | ("public" | "publicTools" | "uncached" | "plugin")
  | ("soleInput" | "firstInput" | "laterInput");

export type Leaks = Map<Mechanism, { readonly hasFallback?: boolean }>;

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
  /** Changes when the server restarts or is reopened. No verdict from an earlier run counts. */
  run = 0;
  /**
   * It has been sent private prompts, which a leak would lay open. A restart does not clear this,
   * since the tiers that ignore salts are those outside the engine's process.
   */
  holdsPrivateState = false;
  /** A restart does not lower the bar again. */
  hasEverLeaked = false;
  /**
   * The fingerprint of the template under which its render route disagreed with generation. A date
   * that changes between the two is a disagreement too, but it also changes the fingerprint.
   */
  misrendersUnder: string | undefined;
  /** The kinds of grammar that one domain has found compiled by another. Load can hide that later. */
  readonly sharedGrammars = new Set<GrammarKind>();
  /** A hit has given other numbers than a miss. Equal ones later would only be luck. */
  hitsDiffer = false;
  readonly #leaksByEngine = new Map<string, Leaks>();
  #process: ProcessFacts = {};

  get isClosed(): boolean {
    const hasLeak = [...this.#leaksByEngine.values()].some(({ size }) => size > 0);
    const isRestricted = this.sharedGrammars.size > 0 || this.misrendersUnder !== undefined;
    return hasLeak || isRestricted || this.hitsDiffer;
  }

  /** No later probe takes anything out. A server given the wrong `engine` leaks under that one alone. */
  leaksAs(engine: string): Leaks {
    const leaks = this.#leaksByEngine.get(engine) ?? new Map();
    this.#leaksByEngine.set(engine, leaks);
    return leaks;
  }

  noteProcess(process: ProcessFacts): void {
    if (isAnotherProcess(this.#process, process)) {
      this.#startNewRun();
      this.#process = {};
    }
    const { version = this.#process.version, start = this.#process.start } = process;
    this.#process = { version, start };
  }

  /** The operator vouches that its cache has been emptied. */
  reopen(): void {
    this.#startNewRun();
    this.holdsPrivateState = false;
  }

  #startNewRun(): void {
    this.run++;
    this.hitsDiffer = false;
    this.misrendersUnder = undefined;
    this.sharedGrammars.clear();
    for (const leaks of this.#leaksByEngine.values()) leaks.clear();
  }
}

/** One for each gateway, so that neither a reload nor a lapse in DNS forgets a leak. */
export class ServerHistories {
  /** By model, since a pod that restarts has a new address. */
  readonly fencedModels = new FencedModels();
  readonly #byName = new LRUCache<string, ServerHistory>({ max: MAX_REMEMBERED_SERVERS });

  of(replicaName: string): ServerHistory {
    const history = this.#byName.get(replicaName) ?? new ServerHistory();
    this.#byName.set(replicaName, history);
    return history;
  }

  /** Forgets the leaks of the server at `url`, on all its ranks. Returns the replicas that had one. */
  reopen(url: string): string[] {
    const closed = [...this.#byName].filter(
      ([name, history]) => history.isClosed && (name === url || name.startsWith(`${url}#`)),
    );
    for (const [, history] of closed) history.reopen();
    return closed.map(([name]) => name).sort();
  }
}
