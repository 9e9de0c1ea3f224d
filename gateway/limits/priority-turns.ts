import type { Priority } from "../../proto/config/policies.ts";
import type { Cell } from "./commons.ts";

/** Batch work gets one turn after this many interactive ones, so that it is never starved. */
const INTERACTIVE_TURNS = 7;

/** Decides which priority has the next turn at one resource. */
export class PriorityTurns {
  readonly #passedOverCount: Cell;

  constructor(passedOverCount: Cell) {
    this.#passedOverCount = passedOverCount;
  }

  get isBatchDue(): boolean {
    return this.#passedOverCount.value >= INTERACTIVE_TURNS;
  }

  noteTurn(priority: Priority, isBatchWaiting: boolean): void {
    const isPassedOver = priority === "interactive" && isBatchWaiting;
    this.#passedOverCount.value = isPassedOver ? this.#passedOverCount.value + 1 : 0;
  }
}
