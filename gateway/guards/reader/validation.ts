import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { FairQueue, type Lane } from "../../../proto/support/fair-queue.ts";
import { packageFile } from "../../../proto/support/package-files.ts";
import type { Signal } from "../../core/cancellation.ts";
import type { Clock } from "../../core/clock.ts";
import { within } from "../../core/deadline.ts";
import { GatewayError } from "../../core/errors.ts";
import { type Caller, laneOf } from "../../identity/caller.ts";
import type { Verdict } from "./validator.ts";
import type { ValidationTask } from "./validator-process.ts";

/** A tenant holds at most one, so its slowest schema never keeps another tenant waiting. */
const PROCESS_COUNT = 2;
const MAX_WAITING_PER_TENANT = 2048;
const START_TIMEOUT_MS = 30_000;
/** Past the limits that the process keeps by itself, which cannot stop V8 compiling a pattern. */
const KILL_AFTER_MS = 3000;

interface Waiter {
  readonly lane: Lane;
  run(process: ValidatorProcess): Promise<void>;
}

/** Runs callers' schemas outside the gateway's process, where a runaway one can be ended. */
export class Validation {
  readonly #queue: FairQueue<Waiter>;
  readonly #all = Array.from({ length: PROCESS_COUNT }, () => new ValidatorProcess());
  readonly #idle = [...this.#all];

  constructor(clock: Clock) {
    this.#queue = new FairQueue(() => clock.nowMs());
  }

  run(caller: Caller, task: ValidationTask, signal: Signal): Promise<Verdict> {
    if (this.#queue.waitingIn([caller.identity.tenant]) >= MAX_WAITING_PER_TENANT) {
      throw new GatewayError("overloaded", "Too many schemas are waiting. Try again shortly.");
    }
    // Only a gateway that serves readers pays for these, and only one with neighbours for both.
    if (caller.neighbours.hasOtherTenants) for (const process of this.#all) void process.ready();
    return new Promise((resolve, reject) => {
      const run = async (process: ValidatorProcess): Promise<void> => {
        if (signal.aborted) return reject(signal.reason);
        await process.judge(task).then(resolve, reject);
        // Whoever got a process killed also waits for the next to start.
        await process.ready();
      };
      this.#queue.add(laneOf(caller), { lane: laneOf(caller), run });
      void this.#work();
    });
  }

  close(): void {
    for (const process of this.#all) process.close();
  }

  async #work(): Promise<void> {
    const process = this.#idle.pop();
    if (process === undefined) return;
    const mayRun = (lane: Lane): boolean => this.#queue.runningIn(lane.slice(0, 1)) === 0;
    for (let next = this.#queue.take(mayRun); next; next = this.#queue.take(mayRun)) {
      await next.run(process).finally(this.#queue.start(next.lane));
    }
    this.#idle.push(process);
  }
}

/** A child process that takes one task at a time. It is started again whenever it has ended. */
class ValidatorProcess {
  #child: ChildProcess | undefined;
  #started: Promise<unknown> = Promise.resolve();
  #isClosed = false;

  /** Never rejects: a process that did not start fails its next task. */
  ready(): Promise<unknown> {
    if (this.#child?.connected || this.#isClosed) return this.#started;
    this.#child = fork(packageFile("#validator-process"), {
      execArgv: ["--max-old-space-size=256"],
      stdio: ["ignore", "ignore", "ignore", "ipc"],
      // A signal to the gateway's process group must not end it while the gateway drains.
      detached: true,
    });
    this.#child.on("error", () => {});
    this.#started = within(START_TIMEOUT_MS, once(this.#child, "message")).catch(() =>
      this.#kill(),
    );
    return this.#started;
  }

  async judge(task: ValidationTask): Promise<Verdict> {
    await this.ready();
    const child = this.#child;
    if (!child?.connected) throw new GatewayError("overloaded", "Schemas cannot be checked now.");
    child.send(task);
    try {
      const [verdict] = await within(KILL_AFTER_MS, once(child, "message"));
      return verdict;
    } catch {
      this.#kill();
      return { rule: "schema_too_costly" };
    }
  }

  close(): void {
    this.#isClosed = true;
    this.#kill();
  }

  #kill(): void {
    this.#child?.kill("SIGKILL");
    this.#child = undefined;
  }
}
