import { LRUCache } from "lru-cache";

/** Enough to move a dead replica's whole load at once. */
const MAX_TENANT_RETRIES = 256;
/** One tenant whose requests keep failing leaves the others as much. */
const MAX_MODEL_RETRIES = 2 * MAX_TENANT_RETRIES;
/** Once those are spent, retries add at most this share to the load on a failing fleet. */
const RETRIES_PER_REQUEST = 0.2;
const MAX_TENANTS = 1024;

export class RetryBudget {
  readonly #maxRetries: number;
  /** Each retry is paid for there too. */
  readonly #parent: RetryBudget | undefined;
  #retries: number;

  constructor(maxRetries: number, parent?: RetryBudget) {
    this.#maxRetries = maxRetries;
    this.#parent = parent;
    this.#retries = maxRetries;
  }

  countRequest(): void {
    this.#retries = Math.min(this.#maxRetries, this.#retries + RETRIES_PER_REQUEST);
    this.#parent?.countRequest();
  }

  get isSpent(): boolean {
    return this.#retries < 1 || this.#parent?.isSpent === true;
  }

  trySpend(): boolean {
    if (this.isSpent) return false;
    this.#retries--;
    return this.#parent?.trySpend() ?? true;
  }
}

/** Gives each tenant its budget within one model's. */
export function retryBudgets(): (tenant: string) => RetryBudget {
  const whole = new RetryBudget(MAX_MODEL_RETRIES);
  const budgets = new LRUCache<string, RetryBudget>({
    max: MAX_TENANTS,
    memoMethod: () => new RetryBudget(MAX_TENANT_RETRIES, whole),
  });
  return (tenant) => budgets.memo(tenant);
}
