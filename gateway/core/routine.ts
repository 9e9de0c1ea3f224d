import { setTimeout as sleep } from "node:timers/promises";

/** However often it is woken, a task rests this long between runs. */
const MIN_REST_MS = 20;

/** Runs a task again and again, never twice at once. The task handles its own failures. */
export class Routine {
  readonly #task: (signal: AbortSignal) => Promise<void>;
  readonly #intervalMs: number;
  readonly #stopping = new AbortController();
  #pause = new AbortController();
  #loop: Promise<void> | undefined;

  constructor(intervalMs: number, task: (signal: AbortSignal) => Promise<void>) {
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
      await sleep(MIN_REST_MS);
      await sleep(this.#intervalMs - MIN_REST_MS, undefined, { signal: this.#pause.signal }).catch(
        () => {},
      );
      if (this.#stopping.signal.aborted) return;
      this.#pause = new AbortController();
      await this.#task(this.#stopping.signal);
    }
  }
}
