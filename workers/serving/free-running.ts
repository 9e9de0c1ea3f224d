import { setImmediate } from "node:timers/promises";
import type { LoadedModel } from "../loaded-model.ts";
import type { TextService } from "../text/text-service.ts";
import { Batcher } from "./batcher.ts";
import type { Lane, SendText, Timetable } from "./lane.ts";
import { MemoryPlaces } from "./memory-places.ts";
import { NO_LIMIT } from "./step-costs.ts";
import { waitAtMost } from "./wait-at-most.ts";

/** The next step waits this much of the last one's time for masks. A later one misses the step. */
const MASK_WAIT_SHARE = 0.25;

/** A worker without lanes: one step follows another for as long as anyone waits. */
export class FreeRunning implements Timetable, Lane {
  readonly lanes = [this];
  readonly slotMs = 0;
  readonly overruns = [];
  readonly text: TextService;
  readonly places: MemoryPlaces;
  readonly batcher: Batcher;
  readonly #masks: Promise<unknown>[] = [];
  #running: Promise<void> | undefined;

  constructor(model: LoadedModel, placeCount: number) {
    this.text = model.text;
    this.places = new MemoryPlaces(placeCount, () => performance.now());
    this.batcher = new Batcher(model.runner, () => {
      this.#running ??= this.#run();
    });
  }

  expect(mask: Promise<unknown>): void {
    this.#masks.push(mask);
  }

  deliver<Result>(
    work: (send: SendText) => Promise<Result>,
    send: SendText = () => {},
  ): Promise<Result> {
    return work(send);
  }

  openCommonLane(): void {}

  async stop(): Promise<void> {
    await this.#running;
  }

  async #run(): Promise<void> {
    do {
      const startedMs = performance.now();
      await this.batcher.step(NO_LIMIT);
      // Lets the members pass their tokens on, and ask for the next.
      await setImmediate();
      if (this.#masks.length === 0) continue;
      const waitMs = MASK_WAIT_SHARE * (performance.now() - startedMs);
      await waitAtMost(waitMs, Promise.allSettled(this.#masks.splice(0)));
      await setImmediate();
    } while (this.batcher.hasWork);
    this.#running = undefined;
  }
}
