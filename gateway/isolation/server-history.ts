import { LRUCache } from "lru-cache";
import { CALENDAR } from "../core/calendar.ts";
import type { Clock } from "../core/clock.ts";
import { FencedModels } from "../state/fenced-models.ts";
import { SharedWork } from "../state/shared-work.ts";
import type { Store } from "../state/store.ts";
import { HistoryStore } from "./history-store.ts";
import {
  BLANK_RECORD,
  type Flaw,
  flawKeyOf,
  type LeakRecord,
  mergeRecords,
  type ProcessFacts,
} from "./leak-record.ts";

/**
 * What the probe tests, each on its own.
 * - The seal on private text: in a user message (`chat`), in the `system` text, in `tools`, and in a
 *   `text` completion.
 * - The marker after a public prompt, with no tools (`public`) and with private ones (`publicTools`).
 * - A request to leave the cache out (`uncached`), our `plugin`, and its audiences (`pluginPrefixes`).
 * - On a server that embeds or reranks: the salt on an input that is alone, first or later.
 */
export type Mechanism =
  | ("chat" | "system" | "tools" | "continuation" | "text" | "tokenIds" | "scores")
  | ("public" | "publicTools" | "uncached" | "plugin" | "pluginPrefixes")
  | ("soleInput" | "firstInput" | "laterInput");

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
  record = BLANK_RECORD;
  /** Those of this run. No later probe takes one out, since load can hide it. */
  flaws: readonly Flaw[] = [];
  readonly #onChange: () => void;
  #process: ProcessFacts = {};

  /** `onChange` follows each change that this gateway makes to the record. */
  constructor(onChange = () => {}) {
    this.#onChange = onChange;
  }

  /**
   * It has been sent private prompts, which a leak would lay open. A restart does not clear this,
   * since the tiers that ignore salts are those outside the engine's process.
   */
  get holdsPrivateState(): boolean {
    return this.record.privateAtMs > this.record.reopenedAtMs;
  }

  /** A restart does not lower the bar again. */
  get hasEverLeaked(): boolean {
    return this.record.hasEverLeaked;
  }

  /** A hit has given other numbers than a miss. Equal ones later would only be luck. */
  get hitsDiffer(): boolean {
    return this.flaws.some(({ kind }) => kind === "hitsDiffer");
  }

  noteFlaw(flaw: Flaw): void {
    if (this.flaws.some((known) => flawKeyOf(known) === flawKeyOf(flaw))) return;
    const findings = [{ flaw, process: this.#process, atMs: this.#nowMs() }];
    this.#change({ findings, hasEverLeaked: flaw.kind === "leak" });
  }

  notePrivateState(): void {
    if (!this.holdsPrivateState) this.#change({ privateAtMs: this.#nowMs() });
  }

  noteProcess(process: ProcessFacts): void {
    if (isAnotherProcess(this.#process, process)) {
      this.run++;
      this.#process = {};
    }
    const { version = this.#process.version, start = this.#process.start } = process;
    this.#process = { version, start };
    this.#review();
  }

  /** The operator vouches that its cache has been emptied. */
  reopen(): void {
    const { privateAtMs, findings } = this.record;
    const reopenedAtMs = Math.max(this.#nowMs(), privateAtMs, findings[0]?.atMs ?? 0);
    this.#change({ reopenedAtMs });
  }

  merge(other: LeakRecord): void {
    if (other.reopenedAtMs > this.record.reopenedAtMs) this.run++;
    this.record = mergeRecords(this.record, other);
    this.#review();
  }

  #change(news: Partial<LeakRecord>): void {
    this.merge({ ...BLANK_RECORD, ...news });
    this.#onChange();
  }

  #review(): void {
    this.flaws = this.record.findings
      .filter(({ process }) => !isAnotherProcess(process, this.#process))
      .map(({ flaw }) => flaw);
  }

  /** Later than the last reopening, even if the clock that dated that was ahead of ours. */
  #nowMs(): number {
    return Math.max(CALENDAR.nowMs(), this.record.reopenedAtMs + 1);
  }
}

/** One for each gateway, so that neither a reload nor a lapse in DNS forgets a leak. */
export class ServerHistories {
  /** By model, since a pod that restarts has a new address. */
  readonly fencedModels = new FencedModels();
  /** Absent where there is no store. */
  work: SharedWork | undefined;
  readonly #byName = new LRUCache<string, ServerHistory>({ max: MAX_REMEMBERED_SERVERS });
  /** Our own workers' histories are not among these, since each is of one incarnation. */
  readonly #shared = new WeakSet<ServerHistory>();
  #store: HistoryStore | undefined;

  /** Without a store, only what this process sees counts. */
  keepIn({ records, bulletin }: Store, clock: Clock): void {
    this.fencedModels.keepIn(records, clock);
    if (records === undefined) return;
    this.work = new SharedWork(records, clock);
    this.#store = new HistoryStore(records, bulletin, (name) => this.#byName.peek(name), clock);
  }

  of(replicaName: string): ServerHistory {
    const history: ServerHistory =
      this.#byName.get(replicaName) ??
      new ServerHistory(() => {
        if (this.#shared.has(history)) void this.#store?.publish(replicaName, history);
      });
    this.#byName.set(replicaName, history);
    return history;
  }

  /** Takes up what other gateways, and earlier runs of this one, have found. Never rejects. */
  async share(replicaName: string): Promise<void> {
    const history = this.of(replicaName);
    this.#shared.add(history);
    await this.#store?.exchange(replicaName, history);
  }

  /** Forgets the leaks of the server at `url`, on all its ranks. Returns the replicas that had one. */
  async reopen(url: string): Promise<string[]> {
    const names = [...this.#byName.keys()].filter(
      (name) => name === url || name.startsWith(`${url}#`),
    );
    const exchangeAll = (): Promise<unknown> => Promise.all(names.map((name) => this.share(name)));
    await exchangeAll();
    const closed = names.filter((name) => this.of(name).flaws.length > 0);
    for (const name of closed) this.of(name).reopen();
    await exchangeAll();
    return closed.sort();
  }

  async close(): Promise<void> {
    await Promise.all([this.work?.close(), this.#store?.close()]);
  }
}
