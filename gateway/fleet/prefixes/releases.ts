import { withDeadline } from "../../core/deadline.ts";
import { asGatewayError } from "../../core/log.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import { BATCH_SIZE, CALL_TIMEOUT_MS, retryDelayMs, type Site } from "./site.ts";

/** A pin that nobody renews has long run out by then. */
const GIVE_UP_AFTER_MS = 3_600_000;
const LONGEST_RETRY_MS = 30_000;

interface Release {
  readonly prefix: Prefix;
  readonly giveUpAtMs: number;
  /** Resolves when it has been made, or is no longer wanted. */
  readonly done: Promise<void>;
  end(): void;
  /** Its warm-up is still running, or it has been sent. Never rejects. */
  busy?: Promise<void>;
}

/** The prefixes that one replica has yet to drop. */
export class Releases {
  readonly #site: Site;
  readonly #closing: AbortSignal;
  readonly #pending = new Map<string, Release>();
  #isSending = false;
  #failureCount = 0;
  #retryAtMs = 0;

  constructor(site: Site, closing: AbortSignal) {
    this.#site = site;
    this.#closing = closing;
  }

  get isEmpty(): boolean {
    return this.#pending.size === 0;
  }

  /** It is sent only after `warmup` has ended, which could otherwise pin the prefix again. */
  add(prefix: Prefix, warmup: Promise<void> | undefined): void {
    let end = (): void => {};
    const done = new Promise<void>((resolve) => {
      end = resolve;
    });
    const giveUpAtMs = this.#site.clock.nowMs() + GIVE_UP_AFTER_MS;
    const release: Release = { prefix, giveUpAtMs, done, end };
    release.busy = warmup?.then(() => {
      release.busy = undefined;
      void this.send();
    });
    this.#pending.set(prefix.id, release);
  }

  doneWith(prefix: Prefix): Promise<void> | undefined {
    return this.#pending.get(prefix.id)?.done;
  }

  /** For a prefix that is wanted again. It may be held once the promise returned has resolved. */
  cancel(prefix: Prefix): Promise<void> | undefined {
    const release = this.#pending.get(prefix.id);
    if (release) this.#end(release);
    return release?.busy;
  }

  /** Never rejects. */
  async send(): Promise<void> {
    const { clock, log } = this.#site;
    if (this.#isSending || this.isEmpty || clock.nowMs() < this.#retryAtMs) return;
    this.#isSending = true;
    try {
      for (let batch = this.#nextBatch(); batch.length > 0; batch = this.#nextBatch()) {
        if (!(await this.#sendBatch(batch))) break;
        this.#failureCount = 0;
      }
    } catch (error) {
      const delayMs = Math.min(LONGEST_RETRY_MS, retryDelayMs(++this.#failureCount));
      this.#retryAtMs = clock.nowMs() + delayMs;
      if (this.#closing.aborted) return;
      log.warn({ code: asGatewayError(error, log).code }, "prefixes could not be released yet");
    } finally {
      this.#isSending = false;
    }
  }

  #nextBatch(): Release[] {
    const nowMs = this.#site.clock.nowMs();
    const batch: Release[] = [];
    for (const release of this.#pending.values()) {
      if (nowMs >= release.giveUpAtMs) this.#end(release);
      else if (release.busy === undefined) batch.push(release);
      if (batch.length === BATCH_SIZE) break;
    }
    return batch;
  }

  /** False while the replica has no holder to ask. */
  async #sendBatch(batch: readonly Release[]): Promise<boolean> {
    const { load, clock } = this.#site;
    const holder = load.replica.prefixHolder;
    if (holder === undefined) return false;
    const prefixes = batch.map(({ prefix }) => prefix);
    const release = (signal: AbortSignal): Promise<void> => holder.release(prefixes, signal);
    const call = withDeadline(this.#closing, CALL_TIMEOUT_MS, release, clock);
    const busy = call.catch(() => {});
    for (const each of batch) each.busy = busy;
    await busy;
    for (const each of batch) each.busy = undefined;
    await call;
    for (const each of batch) this.#end(each);
    return true;
  }

  #end(release: Release): void {
    const { id } = release.prefix;
    if (this.#pending.get(id) === release) this.#pending.delete(id);
    release.end();
  }
}
