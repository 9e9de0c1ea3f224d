import type { Piscina } from "piscina";
import { packageFile } from "../../../proto/support/package-files.ts";
import type { Signal } from "../../core/cancellation.ts";
import { GatewayError } from "../../core/errors.ts";
import type { Job } from "../../engines/replica.ts";
import { principalOf } from "../../identity/caller.ts";
import { FairQueue } from "../../limits/turn-queue.ts";
import type { Verdict } from "./validator.ts";
import type { ValidationTask } from "./validator-thread.ts";

const MAX_WAITING = 4096;

/** Runs callers' schemas off the main loop. Callers take turns, so a slow schema delays its owner. */
export class Validation {
  readonly #waiting = new FairQueue<() => Promise<void>>();
  #pool: Promise<Piscina> | undefined;
  #isWorking = false;

  run(job: Job, task: Omit<ValidationTask, "domain">, signal: Signal): Promise<Verdict> {
    if (this.#waiting.size >= MAX_WAITING) {
      throw new GatewayError("overloaded", "Too many schemas are waiting. Try again shortly.");
    }
    const { identity } = job.spec;
    // Padding hides what others in the domain have sent, and its clock does not cover this work.
    const domain = job.spec.padding === undefined ? job.placement.domain : undefined;
    return new Promise((resolve, reject) => {
      const check = async (): Promise<Verdict> => {
        signal.throwIfAborted();
        this.#pool ??= startThread();
        return (await this.#pool).run({ ...task, domain });
      };
      this.#waiting.add(identity.tenant, principalOf(identity), () =>
        check().then(resolve, reject),
      );
      if (!this.#isWorking) void this.#work();
    });
  }

  async close(): Promise<void> {
    await (await this.#pool)?.destroy();
  }

  async #work(): Promise<void> {
    this.#isWorking = true;
    for (let task = this.#waiting.take(); task; task = this.#waiting.take()) await task();
    this.#isWorking = false;
  }
}

/** Only a gateway that serves readers pays for this thread. */
async function startThread(): Promise<Piscina> {
  const { Piscina } = await import("piscina");
  return new Piscina({
    filename: packageFile("#validator-thread"),
    minThreads: 1,
    maxThreads: 1,
    resourceLimits: { maxOldGenerationSizeMb: 256 },
  });
}
