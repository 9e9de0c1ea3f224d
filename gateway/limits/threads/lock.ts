const [FREE, HELD, AWAITED] = [0, 1, 2];
/** It is usually held for under a microsecond, which is far less than a sleep costs. */
const SPINS = 200;
const WAIT_MS = 100;
/** Counted and not timed, so that a machine that was suspended does not give up. */
const MAX_WAITS = 300;

/** A mutex among threads, which its holder may take again. */
export class Lock {
  readonly #state: Int32Array;
  #isHeld = false;

  constructor(memory: SharedArrayBuffer) {
    this.#state = new Int32Array(memory);
  }

  holding<Result>(work: () => Result): Result {
    if (this.#isHeld) return work();
    this.#take();
    this.#isHeld = true;
    try {
      return work();
    } finally {
      this.#isHeld = false;
      if (Atomics.exchange(this.#state, 0, FREE) === AWAITED) Atomics.notify(this.#state, 0, 1);
    }
  }

  #take(): void {
    for (let spin = 0; spin < SPINS; spin++) {
      if (Atomics.compareExchange(this.#state, 0, FREE, HELD) === FREE) return;
    }
    for (let timeoutCount = 0; Atomics.exchange(this.#state, 0, AWAITED) !== FREE; ) {
      if (Atomics.wait(this.#state, 0, AWAITED, WAIT_MS) === "timed-out") timeoutCount++;
      if (timeoutCount === MAX_WAITS) throw new Error("a thread has died with the limits locked");
    }
  }
}
