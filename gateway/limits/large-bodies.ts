import { setImmediate as nextImmediate } from "node:timers/promises";
import type { Limits } from "../../proto/config/limits.ts";
import type { QueuePath } from "../../proto/support/fair-queue.ts";
import { Scheduler, tenantOf } from "../../proto/support/scheduler.ts";
import type { Signal } from "../core/cancellation.ts";
import { type Clock, sleep } from "../core/clock.ts";
import { type Caller, queuePathOf } from "../identity/caller.ts";

/** A smaller body is quicker to read than to hand to a thread, unless it has very many values. */
export const LARGE_BODY_BYTES = 512 * 1024;
/** A tenant holds at most one, so its bodies never keep another tenant's waiting. */
export const BODY_THREAD_COUNT = 2;
/** Leaves three quarters of the event loop to everything else. */
const REST_PER_BUSY_MS = 3;

export interface ParsingSteps<Parsed, Built> {
  onThread(): Promise<Parsed>;
  /** On the event loop, once the thread is free for another tenant. */
  build(parsed: Parsed): Promise<Built>;
}

/** Shares out the work on large bodies. Each waiter holds a place and its bytes, which bounds them. */
export class LargeBodies {
  readonly #limits: Limits;
  readonly #clock: Clock;
  readonly #underWay: Scheduler;
  readonly #threads: Scheduler;
  readonly #eventLoop: Scheduler;

  constructor(limits: Limits, clock: Clock) {
    this.#limits = limits;
    this.#clock = clock;
    this.#underWay = oneForEachTenant(Number.POSITIVE_INFINITY, clock);
    this.#threads = oneForEachTenant(BODY_THREAD_COUNT, clock);
    this.#eventLoop = oneForEachTenant(Number.POSITIVE_INFINITY, clock);
  }

  /**
   * A tenant's next body waits until this one is built, since its slices take memory that nothing
   * counts. A hang-up ends only the waits: a new thread costs more than the work.
   */
  parse<Parsed, Built>(
    caller: Caller | undefined,
    signal: Signal,
    { onThread, build }: ParsingSteps<Parsed, Built>,
  ): Promise<Built> {
    const path = caller ? queuePathOf(caller) : [""];
    return this.#underWay.run(path, signal, () =>
      this.#threads.run(path, signal, onThread).then(build),
    );
  }

  /** For one long step on the event loop, which lasts until whoever awaits this next yields to it. */
  awaitTurn(caller: Caller, signal: Signal): Promise<void> {
    const mustRest = caller.neighbours.hasOtherTenants && this.#limits.tenantShare < 1;
    return new Promise((begin, reject) => {
      const step = async (): Promise<void> => {
        await nextImmediate();
        const startedMs = this.#clock.nowMs();
        begin();
        // From within a promise's reaction, this comes after all that `begin` has set going.
        await new Promise(process.nextTick);
        const restMs = Math.floor(REST_PER_BUSY_MS * (this.#clock.nowMs() - startedMs));
        if (mustRest && restMs > 0) await sleep(this.#clock, restMs);
      };
      this.#eventLoop.run(queuePathOf(caller), signal, step).catch(reject);
    });
  }
}

function oneForEachTenant(maxCount: number, clock: Clock): Scheduler {
  const mayStart = (path: QueuePath): boolean =>
    scheduler.queue.runningIn() < maxCount && scheduler.queue.runningIn(tenantOf(path)) === 0;
  const scheduler: Scheduler = new Scheduler(() => clock.nowMs(), mayStart);
  return scheduler;
}
