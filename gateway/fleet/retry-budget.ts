/** Enough to move a dead replica's whole load at once. */
const MAX_SAVED_RETRIES = 256;
/** Once those are spent, retries add at most this share to the load on a failing fleet. */
const RETRIES_PER_REQUEST = 0.2;

export class RetryBudget {
  #retries = MAX_SAVED_RETRIES;

  countRequest(): void {
    this.#retries = Math.min(MAX_SAVED_RETRIES, this.#retries + RETRIES_PER_REQUEST);
  }

  get isSpent(): boolean {
    return this.#retries < 1;
  }

  trySpend(): boolean {
    if (this.isSpent) return false;
    this.#retries--;
    return true;
  }
}
