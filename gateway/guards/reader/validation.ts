import { Scheduler, tenantOf } from "../../../proto/support/scheduler.ts";
import { type Child, startChild } from "../../../proto/threads/child.ts";
import type { Signal } from "../../core/cancellation.ts";
import type { Clock } from "../../core/clock.ts";
import { withDeadline, within } from "../../core/deadline.ts";
import { GatewayError } from "../../core/errors.ts";
import { type Caller, queuePathOf } from "../../identity/caller.ts";
import type { Verdict } from "./validator.ts";
import type { ValidationTask, ValidatorFunctions } from "./validator-process.ts";

/** A tenant holds at most one, so its slowest schema never keeps another tenant waiting. */
const PROCESS_COUNT = 2;
/** For a turn, and for a process to start. */
const MAX_WAIT_MS = 30_000;
/** Past the limits that the process keeps by itself, which cannot stop V8 compiling a pattern. */
const KILL_AFTER_MS = 3000;

/** Runs callers' schemas outside the gateway's process, where a runaway one can be ended. */
export class Validation {
  readonly #scheduler: Scheduler;
  readonly #clock: Clock;
  readonly #all = Array.from({ length: PROCESS_COUNT }, () => new ValidatorProcess());
  readonly #idle = [...this.#all];

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#scheduler = new Scheduler(
      () => clock.nowMs(),
      (path) => {
        const { queue } = this.#scheduler;
        return queue.runningIn() < PROCESS_COUNT && queue.runningIn(tenantOf(path)) === 0;
      },
    );
  }

  /** The queue is bounded by the gateway's places, since each waiter holds one. */
  run(caller: Caller, task: ValidationTask, signal: Signal): Promise<Verdict> {
    signal.throwIfAborted();
    // With several tenants, the second process is started before anyone has to wait for it.
    if (caller.neighbours.hasOtherTenants) for (const process of this.#all) void process.ready();
    return new Promise((resolve, reject) => {
      const judge = async (): Promise<void> => {
        const process = this.#idle.pop();
        if (process === undefined) throw unavailable();
        await process.judge(task).then(resolve, reject);
        // Whoever got a process killed also waits for the next to start.
        await process.ready();
        this.#idle.push(process);
      };
      const inTurn = (waiting: AbortSignal): Promise<void> =>
        this.#scheduler.run(queuePathOf(caller), waiting, judge);
      withDeadline(signal, MAX_WAIT_MS, inTurn, this.#clock).catch(() =>
        reject(signal.aborted ? signal.reason : unavailable()),
      );
    });
  }

  close(): void {
    for (const process of this.#all) process.close();
  }
}

/** A child process that takes one task at a time. It is started again whenever it has ended. */
class ValidatorProcess {
  #child: Child<ValidatorFunctions> | undefined;
  #started: Promise<unknown> = Promise.resolve();
  #isClosed = false;

  /** Never rejects: a process that did not start fails its next task. */
  ready(): Promise<unknown> {
    if (this.#child?.process.connected || this.#isClosed) return this.#started;
    this.#started = this.#start().catch(() => this.#kill());
    return this.#started;
  }

  async judge(task: ValidationTask): Promise<Verdict> {
    await this.ready();
    if (!this.#child?.process.connected) throw unavailable();
    return within(KILL_AFTER_MS, this.#child.rpc.validate(task)).catch(() => {
      this.#kill();
      return { rule: "schema_too_costly" };
    });
  }

  close(): void {
    this.#isClosed = true;
    this.#kill();
  }

  async #start(): Promise<void> {
    this.#child = startChild<ValidatorFunctions>("the validator", "#validator-process", {
      execArgv: ["--max-old-space-size=256"],
      stdio: ["ignore", "ignore", "ignore", "ipc"],
      // A signal to the gateway's process group must not end it while the gateway drains.
      detached: true,
    });
    await within(MAX_WAIT_MS, this.#child.rpc.ready());
  }

  #kill(): void {
    void this.#child?.stop();
    this.#child = undefined;
  }
}

function unavailable(): GatewayError {
  return new GatewayError("overloaded", "Schemas cannot be checked now. Try again shortly.");
}
