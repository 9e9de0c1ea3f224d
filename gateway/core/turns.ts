/** Runs the work that shares a name one piece at a time, in the order that it came. */
export class Turns {
  readonly #lastTurns = new Map<string, Promise<unknown>>();

  take<Result>(name: string, work: () => Promise<Result>): Promise<Result> {
    const turn = (this.#lastTurns.get(name) ?? Promise.resolve()).then(work);
    const forget = (): void => {
      if (this.#lastTurns.get(name) === ended) this.#lastTurns.delete(name);
    };
    const ended = turn.then(forget, forget);
    this.#lastTurns.set(name, ended);
    return turn;
  }
}
