import type { HttpModel } from "../../../../../proto/config/models.ts";
import type { Mechanism, ServerHistory } from "../../../../isolation/server-history.ts";
import type { LastProbe } from "../../../replica.ts";
import type { Verdict } from "../probes/cache-probe.ts";

export const REOPENING_ADVICE =
  "Gateways keep it closed until they see it restart, or one is told by kvfence reopen.";

type Rules = Pick<HttpModel, "engine" | "verify" | "cache" | "verdictTtlMs">;

export interface Probed {
  readonly mechanism: Mechanism;
  /** Its mode passes requests on once it has leaked. Any other leak closes the replica. */
  readonly hasFallback?: boolean;
}

/** What the probes have shown about one run of one engine, and until when it counts. */
export class Trust {
  /** Of the route that most requests take. */
  lastProbe: LastProbe | undefined;
  readonly #rules: Rules;
  readonly #history: ServerHistory;
  readonly #run: number;
  readonly #verdicts = new Map<Mechanism, Verdict>();
  readonly #provenAtMs = new Map<Mechanism, number>();

  constructor(rules: Rules, history: ServerHistory) {
    this.#rules = rules;
    this.#history = history;
    this.#run = history.run;
  }

  /** The engine has restarted or been reopened since this began. */
  get isStale(): boolean {
    return this.#run !== this.#history.run;
  }

  /** Private state has been seen to cross domains. */
  get leaks(): boolean {
    return this.#history.flaws.length > 0 && this.privateLeak !== undefined;
  }

  get privateLeak(): string | undefined {
    return this.#leaks().findLast(({ hasFallback }) => !hasFallback)?.mechanism;
  }

  hasLeaked(mechanism: Mechanism): boolean {
    return (
      this.#history.flaws.length > 0 && this.#leaks().some((leak) => leak.mechanism === mechanism)
    );
  }

  verdictOf(mechanism: Mechanism): Verdict | undefined {
    return this.#verdicts.get(mechanism);
  }

  /** An inconclusive verdict leaves an earlier one to run its time, so load ejects no one. */
  record({ mechanism, hasFallback = false }: Probed, verdict: Verdict, nowMs: number): void {
    this.#verdicts.set(mechanism, verdict);
    if (mechanism === "chat" || mechanism === "firstInput")
      this.lastProbe = { outcome: verdict.outcome, atMs: nowMs };
    const isAsDeclared = verdict.outcome === "noCache" && this.#rules.cache === "none";
    if (verdict.outcome === "leaks") {
      this.#history.noteFlaw({ kind: "leak", engine: this.#rules.engine, mechanism, hasFallback });
    } else if (verdict.outcome === "isolated" || isAsDeclared) {
      this.#provenAtMs.set(mechanism, nowMs);
    }
  }

  /** For a verdict that was about something that has since changed. */
  withdraw(mechanism: Mechanism): void {
    this.#verdicts.delete(mechanism);
    this.#provenAtMs.delete(mechanism);
  }

  holds(mechanism: Mechanism, nowMs: number): boolean {
    if (this.isStale || this.leaks || this.hasLeaked(mechanism)) return false;
    const provenAtMs = this.#provenAtMs.get(mechanism) ?? Number.NEGATIVE_INFINITY;
    return !this.#rules.verify || nowMs - provenAtMs < this.#rules.verdictTtlMs;
  }

  /** A server that is given the wrong `engine` leaks under that one alone. */
  #leaks(): { readonly mechanism: string; readonly hasFallback: boolean }[] {
    const leaks = this.#history.flaws.filter((flaw) => flaw.kind === "leak");
    return leaks.filter(({ engine }) => engine === this.#rules.engine);
  }
}

/** Why a verdict proves nothing. */
export function explain(verdict: Verdict | undefined): string {
  if (verdict === undefined)
    return "the probe did not run, since a check of the server before it failed.";
  if (verdict.outcome === "failed") return verdict.reason;
  return verdict.outcome === "noCache"
    ? "a repeated prompt was never a hit."
    : "hits came and went, as on a saturated engine, behind a load balancer, or among data-parallel ranks.";
}
