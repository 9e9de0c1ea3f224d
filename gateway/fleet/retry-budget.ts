/** Enough to move a dead replica's whole load at once. */
const MAX_SAVED_RETRIES = 256;
/** Once those are spent, retries add at most this share to the load on a failing fleet. */
const RETRIES_PER_REQUEST = 0.2;

export class RetryBudget {
  #retries = MAX_SAVED_RETRIES;

  countRequest(): void {
    this.#retries = Math.min(MAX_SAVED_RETRIES, this.#retries + RETRIES_PER_REQUEST);
  }

  trySpend(): boolean {
    if (this.#retries < 1) return false;
    this.#retries--;
    return true;
  }
}
