/** The next step's time, and what each step adds to the one after it as contexts grow. */
export interface Pace {
  readonly stepMs: number;
  readonly growthMs: number;
}

/**
 * How far a modelled engine has got. It is busy while it has prompts, and takes steps while idle.
 * Its sums come out the same however often it is asked, since the times of asking can follow a hit.
 */
export class Progress {
  /** The time up to which the rest has been worked out. */
  atMs: number;
  idleMs = 0;
  steps = 0;
  #busyUntilMs = 0;
  readonly #paceNow: () => Pace;

  constructor(startMs: number, paceNow: () => Pace) {
    this.atMs = startMs;
    this.#paceNow = paceNow;
  }

  get backlogMs(): number {
    return Math.max(0, this.#busyUntilMs - this.atMs);
  }

  addWork(workMs: number): void {
    this.#busyUntilMs = Math.max(this.#busyUntilMs, this.atMs) + Math.max(0, workMs);
  }

  dropWorkPast(backlogMs: number): void {
    this.#busyUntilMs = Math.min(this.#busyUntilMs, this.atMs + backlogMs);
  }

  /** If no more work comes. */
  timeOfStep(step: number): number {
    const count = step - this.steps;
    if (count <= 0) return this.atMs;
    const { stepMs, growthMs } = this.#paceNow();
    return this.atMs + this.backlogMs + count * (stepMs + (count * growthMs) / 2);
  }

  runUntil(toMs: number): void {
    const idleMs = toMs - this.atMs - this.backlogMs;
    if (idleMs > 0) {
      const { stepMs, growthMs } = this.#paceNow();
      this.idleMs += idleMs;
      this.steps += (2 * idleMs) / (stepMs + Math.sqrt(stepMs ** 2 + 2 * growthMs * idleMs));
    }
    this.atMs = Math.max(this.atMs, toMs);
  }
}
