import type { Lane } from "../../proto/support/fair-queue.ts";
import type { Scheduler } from "../serving/scheduler.ts";
import type { GrammarRunner } from "./grammar-runner.ts";
import type { ReplyShape } from "./reply-shape.ts";
import type { TokenMask } from "./token-mask.ts";

let nextId = 0;

/** One request's use of the grammar thread. */
export class Constraint {
  readonly #id = nextId++;
  readonly #runner: GrammarRunner;
  readonly #turns: Scheduler;
  readonly #lane: Lane;
  readonly #shape: ReplyShape;
  readonly #outputTokens: number[] = [];

  constructor(runner: GrammarRunner, turns: Scheduler, lane: Lane, shape: ReplyShape) {
    this.#runner = runner;
    this.#turns = turns;
    this.#lane = lane;
    this.#shape = shape;
  }

  /** The first call compiles the grammar, and refuses a bad schema. */
  nextMask(signal: AbortSignal): Promise<TokenMask> {
    return this.#turns.run(this.#lane, signal, () => {
      const task = { id: this.#id, shape: this.#shape, outputTokens: this.#outputTokens };
      return this.#runner.nextMask(task);
    });
  }

  accept(token: number): void {
    this.#outputTokens.push(token);
  }

  close(): void {
    this.#runner.close(this.#id);
  }
}
