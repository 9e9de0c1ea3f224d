import type { Priority } from "../../proto/config/policies.ts";

/** Batch work gets one turn after this many interactive ones, so that it is never starved. */
const INTERACTIVE_TURNS = 7;

/** Decides which priority has the next turn at one resource. */
export class PriorityTurns {
  #passedOverCount = 0;

  get isBatchDue(): boolean {
    return this.#passedOverCount >= INTERACTIVE_TURNS;
  }

  noteTurn(priority: Priority, isBatchWaiting: boolean): void {
    const isPassedOver = priority === "interactive" && isBatchWaiting;
    this.#passedOverCount = isPassedOver ? this.#passedOverCount + 1 : 0;
  }
}
