import type { Turns } from "../serving/scheduler.ts";
import type { GrammarRunner } from "./grammar-runner.ts";
import type { ReplyShape } from "./reply-shape.ts";
import type { TokenMask } from "./token-mask.ts";

let nextId = 0;

/** One request's use of the grammar thread. */
export class Constraint {
  readonly #id = nextId++;
  readonly #runner: GrammarRunner;
  readonly #turns: Turns;
  readonly #shape: ReplyShape;
  readonly #outputTokens: number[] = [];

  constructor(runner: GrammarRunner, turns: Turns, shape: ReplyShape) {
    this.#runner = runner;
    this.#turns = turns;
    this.#shape = shape;
  }

  /** The first call compiles the grammar, and refuses a bad schema. */
  nextMask(signal: AbortSignal): Promise<TokenMask> {
    return this.#turns.take(() => {
      signal.throwIfAborted();
      const task = { id: this.#id, shape: this.#shape, outputTokens: this.#outputTokens };
      return this.#runner.nextMask(task);
    });
  }

  accept(token: number): void {
    this.#outputTokens.push(token);
  }

  close(): void {
    this.#turns.leave();
    this.#runner.close(this.#id);
  }
}
