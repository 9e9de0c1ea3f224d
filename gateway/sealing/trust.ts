import type { HttpModel } from "../../proto/config/models.ts";
import type { CanaryReport } from "./canary.ts";
import type { Finding } from "./probe.ts";

/**
 * What the probe tests, each on its own: the seal on private chat requests, the seal on text
 * completions, and the marker after a public prompt.
 */
export type Mechanism = "chat" | "text" | "public";

/** A probe's finding, or why it could not be made. */
export type Result = Finding | { readonly outcome: "failed"; readonly reason: string };

type Rules = Pick<HttpModel, "verify" | "cache" | "verdictTtlMs">;

const NO_CASES: CanaryReport = new Map();

/** What has been shown about one run of one engine, and until when it counts. */
export class Trust {
  readonly #rules: Rules;
  readonly #results = new Map<Mechanism, Result>();
  readonly #provenAtMs = new Map<Mechanism, number>();
  /** A leak stands until a probe disproves it. One that proves nothing does not. */
  readonly #leaking = new Set<Mechanism>();
  #canary: { readonly report: CanaryReport; readonly atMs: number } | undefined;

  constructor(rules: Rules) {
    this.#rules = rules;
  }

  /** Private state has been seen to cross domains. The public marker has a fallback, so is apart. */
  get leaks(): boolean {
    return this.#leaking.has("chat") || this.#leaking.has("text");
  }

  hasLeaked(mechanism: Mechanism): boolean {
    return this.#leaking.has(mechanism);
  }

  resultOf(mechanism: Mechanism): Result | undefined {
    return this.#results.get(mechanism);
  }

  /** A result that proves nothing leaves an earlier proof to run its time, so load ejects no one. */
  record(mechanism: Mechanism, result: Result, nowMs: number): void {
    this.#results.set(mechanism, result);
    const isAsDeclared = result.outcome === "noCache" && this.#rules.cache === "none";
    if (result.outcome === "leaks") {
      this.#leaking.add(mechanism);
      this.#provenAtMs.delete(mechanism);
    } else if (result.outcome === "isolated" || isAsDeclared) {
      this.#leaking.delete(mechanism);
      this.#provenAtMs.set(mechanism, nowMs);
    }
  }

  holds(mechanism: Mechanism, nowMs: number): boolean {
    if (this.leaks || this.#leaking.has(mechanism)) return false;
    return !this.#rules.verify || this.#isFresh(this.#provenAtMs.get(mechanism), nowMs);
  }

  recordCanary(report: CanaryReport, nowMs: number): void {
    this.#canary = { report, atMs: nowMs };
  }

  forgetCanary(): void {
    this.#canary = undefined;
  }

  hasCanary(nowMs: number): boolean {
    return this.#isFresh(this.#canary?.atMs, nowMs);
  }

  canary(nowMs: number): CanaryReport {
    return (this.hasCanary(nowMs) && this.#canary?.report) || NO_CASES;
  }

  #isFresh(atMs: number | undefined, nowMs: number): boolean {
    return atMs !== undefined && nowMs - atMs < this.#rules.verdictTtlMs;
  }
}
