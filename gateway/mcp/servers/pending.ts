/** Work that must end before something is closed. */
export class Pending {
  readonly #work = new Set<Promise<unknown>>();

  add<Result>(work: Promise<Result>): Promise<Result> {
    const forget = (): void => void this.#work.delete(work);
    this.#work.add(work);
    work.then(forget, forget);
    return work;
  }

  /** It waits also for what is added meanwhile. */
  async settled(): Promise<void> {
    while (this.#work.size > 0) await Promise.allSettled(this.#work);
  }
}
