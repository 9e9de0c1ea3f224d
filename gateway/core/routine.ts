import { type Clock, sleep } from "./clock.ts";

/** However often it is woken, a task rests this long between runs. */
const MIN_REST_MS = 20;

/** Runs a task again and again, never twice at once. The task handles its own failures. */
export class Routine {
  readonly #task: (signal: AbortSignal) => Promise<void>;
  readonly #clock: Clock;
  readonly #intervalMs: number;
  readonly #stopping = new AbortController();
  #pause = new AbortController();
  #loop: Promise<void> | undefined;

  constructor(clock: Clock, intervalMs: number, task: (signal: AbortSignal) => Promise<void>) {
    this.#clock = clock;
    this.#intervalMs = intervalMs;
    this.#task = task;
  }

  /** Resolves when the first run has ended. */
  start(): Promise<void> {
    if (this.#stopping.signal.aborted) return Promise.resolve();
    const firstRun = this.#task(this.#stopping.signal);
    this.#loop = firstRun.then(() => this.#repeat());
    return firstRun;
  }

  /** Skips the wait before the next run. */
  wake(): void {
    this.#pause.abort();
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    this.wake();
    await this.#loop;
  }

  async #repeat(): Promise<void> {
    for (;;) {
      await sleep(this.#clock, MIN_REST_MS, this.#stopping.signal);
      await sleep(this.#clock, this.#intervalMs - MIN_REST_MS, this.#pause.signal);
      if (this.#stopping.signal.aborted) return;
      this.#pause = new AbortController();
      await this.#task(this.#stopping.signal);
    }
  }
}
