import { GatewayError } from "../../core/errors.ts";
import { ConnectionError } from "../../engines/http/wire/client/engine-errors.ts";
import type { ReplicaLoad } from "../replica-load.ts";
import type { RetryBudget } from "../retry-budget.ts";
import { isLost } from "./in-service.ts";

const MAX_FRESH_STARTS = 2;

/** What one request has met on its way, over all of its models and replicas. */
export class Recovery {
  /** It may be what brings servers down, and so goes to no other. */
  isSuspect = false;
  /** Replicas that seemed well when they were given the request, and then failed or hung with it. */
  readonly #victims: { readonly load: ReplicaLoad; readonly wasLost: boolean }[] = [];
  /** Replicas that failed in mid-generation. */
  readonly #cutOn: ReplicaLoad[] = [];
  #freshStart: RetryBudget | undefined;

  /** With `isWhole`, its client gets nothing until the reply has ended. */
  constructor(readonly isWhole: boolean) {}

  /** One loss is bad luck. A second, on another server, makes the request a suspect. */
  noteVictim(load: ReplicaLoad, error: GatewayError): void {
    const neverArrived = error instanceof ConnectionError && error.reason === "ECONNREFUSED";
    if (neverArrived || this.#victims.some((each) => each.load === load)) return;
    this.isSuspect ||= this.#victims.some(
      (each) => each.load.address.url !== load.address.url && (each.wasLost || isLost(each.load)),
    );
    // A crash is confirmed only later, while a hung replica may recover as soon as the request leaves.
    this.#victims.push({ load, wasLost: isLost(load) });
  }

  /** `retries` pays for a fresh start. */
  noteCut(load: ReplicaLoad, retries: RetryBudget): void {
    this.#cutOn.push(load);
    this.#freshStart = retries;
  }

  avoids(load: ReplicaLoad): boolean {
    return this.#cutOn.includes(load);
  }

  /** Whether a reply that were cut now could be generated afresh. */
  get couldStartOver(): boolean {
    return this.isWhole && !this.isSuspect && this.#cutOn.length < MAX_FRESH_STARTS;
  }

  /** True, once, if this error cut the reply and another replica may generate it afresh. */
  takeFreshStart(error: unknown): boolean {
    const retries = this.#freshStart;
    this.#freshStart = undefined;
    const isWorthIt = error instanceof GatewayError && error.isRetryable && !this.isSuspect;
    return isWorthIt && this.#cutOn.length <= MAX_FRESH_STARTS && retries?.trySpend() === true;
  }
}
