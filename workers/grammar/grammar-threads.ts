import type { QueuePath } from "../../proto/support/fair-queue.ts";
import { Scheduler, tenantOf, userOf } from "../../proto/support/scheduler.ts";
import type { MaskTask } from "./grammar-host.ts";
import type { GrammarRunner } from "./grammar-runner.ts";
import type { ReplyShape } from "./reply-shape.ts";
import type { TokenMask } from "./token-mask.ts";

/** As many as there are running requests by default. Further tenants share these. */
const MAX_THREADS = 8;
/** Most schemas compile well within this. After a longer call, its user sits out. */
const LONG_CALL_MS = 1000;

/** Holds one reply to its grammar. */
export interface Constraint {
  /** The tokens that may come next. The first call compiles the grammar, or refuses the schema. */
  nextMask(signal: AbortSignal): Promise<TokenMask>;
  accept(token: number): void;
  close(): void;
}

/**
 * Gives each tenant that has constrained replies one thread. A compilation cannot be paused, so on
 * a common thread one costly schema would stop every tenant's replies until its deadline.
 */
export class GrammarThreads {
  readonly #threads: SharedThread[] = [];
  readonly #newRunner: () => GrammarRunner;
  readonly #nowMs: () => number;
  #nextReplyId = 0;

  constructor(newRunner: () => GrammarRunner, nowMs: () => number) {
    this.#newRunner = newRunner;
    this.#nowMs = nowMs;
  }

  constrain(path: QueuePath, shape: ReplyShape): Constraint {
    const thread = this.#threadFor(keyOf(tenantOf(path)));
    const id = this.#nextReplyId++;
    const outputTokens: number[] = [];
    thread.open(id, path);
    return {
      nextMask: (signal) => thread.nextMask(path, { id, shape, outputTokens }, signal),
      accept: (token) => outputTokens.push(token),
      close: () => thread.close(id),
    };
  }

  async destroy(): Promise<void> {
    await Promise.all(this.#threads.map((thread) => thread.runner.destroy()));
  }

  /** The tenant's own thread, or else an unused one, a new one, or the least crowded. */
  #threadFor(tenant: string): SharedThread {
    const own = this.#threads.find((thread) => thread.belongsTo(tenant));
    if (own !== undefined) return own;
    const [emptiest] = this.#threads.toSorted((left, right) => left.replyCount - right.replyCount);
    if (emptiest && (emptiest.replyCount === 0 || this.#threads.length >= MAX_THREADS)) {
      return emptiest;
    }
    const added = new SharedThread(this.#newRunner(), this.#nowMs);
    this.#threads.push(added);
    return added;
  }
}

/**
 * One grammar thread, whose users take turns. Turns are not enough: a reply asks for one mask at a
 * time, so a long call would slip in before each of its tokens. A user who makes a long call
 * therefore sits out for as long again, but only while others have replies on the thread.
 */
class SharedThread {
  readonly runner: GrammarRunner;
  readonly #nowMs: () => number;
  readonly #scheduler: Scheduler;
  readonly #pathsByReply = new Map<number, QueuePath>();
  readonly #sittingOut = new Map<string, NodeJS.Timeout>();
  #lastTenant: string | undefined;

  constructor(runner: GrammarRunner, nowMs: () => number) {
    this.runner = runner;
    this.#nowMs = nowMs;
    this.#scheduler = new Scheduler(nowMs, (path) => this.#mayStart(path));
  }

  get replyCount(): number {
    return this.#pathsByReply.size;
  }

  /** An unused thread stays with its last tenant, who so returns to any sitting out that it owes. */
  belongsTo(tenant: string): boolean {
    if (this.replyCount === 0) return this.#lastTenant === tenant;
    return [...this.#pathsByReply.values()].some((path) => keyOf(tenantOf(path)) === tenant);
  }

  open(id: number, path: QueuePath): void {
    this.#pathsByReply.set(id, path);
    this.#lastTenant = keyOf(tenantOf(path));
  }

  nextMask(path: QueuePath, task: MaskTask, signal: AbortSignal): Promise<TokenMask> {
    return this.#scheduler.run(path, signal, async () => {
      const startedMs = this.#nowMs();
      try {
        return await this.runner.nextMask(task);
      } finally {
        const elapsedMs = this.#nowMs() - startedMs;
        if (elapsedMs > LONG_CALL_MS) this.#sitOut(keyOf(userOf(path)), elapsedMs);
      }
    });
  }

  close(id: number): void {
    this.#pathsByReply.delete(id);
    this.runner.close(id);
    this.#scheduler.startWaiting();
  }

  #mayStart(path: QueuePath): boolean {
    if (this.#scheduler.queue.runningIn() > 0) return false;
    const sitsOut = (path: QueuePath): boolean => this.#sittingOut.has(keyOf(userOf(path)));
    return !sitsOut(path) || [...this.#pathsByReply.values()].every(sitsOut);
  }

  #sitOut(user: string, durationMs: number): void {
    const end = (): void => {
      this.#sittingOut.delete(user);
      this.#scheduler.startWaiting();
    };
    clearTimeout(this.#sittingOut.get(user));
    this.#sittingOut.set(user, setTimeout(end, durationMs).unref());
  }
}

const keyOf = (path: QueuePath): string => JSON.stringify(path);
