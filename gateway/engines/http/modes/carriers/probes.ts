import type { Signal } from "../../../../core/cancellation.ts";
import type { Clock } from "../../../../core/clock.ts";
import { withDeadline } from "../../../../core/deadline.ts";
import { asGatewayError, type Logger } from "../../../../core/log.ts";
import type { GrammarKind } from "../../../../isolation/grammars.ts";
import type { Mechanism, ServerHistory } from "../../../../isolation/server-history.ts";
import type { ReplicaContext } from "../../../context.ts";
import type { Examiner } from "../base/examiner.ts";
import type { Evidence } from "../base/sealer.ts";
import type { Result, Trust } from "../base/trust.ts";
import type { PluginLink } from "../plugin/link.ts";
import { type Carrier, isFinal } from "./carriers.ts";

/** After this long a request is refused, and the probe goes on for the next. */
const MAX_WAIT_MS = 60_000;
/** Callers cannot keep a replica busy with probes that prove nothing. */
const REST_MS = 2000;
const LEAKS: Result = { outcome: "leaks", evidence: "timing" };

/** The replica's verifier. */
interface Subject {
  readonly trust: Trust;
  readonly history: ServerHistory;
  readonly examiner: Examiner;
  readonly plugin: Pick<PluginLink, "status">;
  readonly signal: AbortSignal;
  evidence(whose: "own"): Evidence;
  probe(mechanism: Mechanism, signal: AbortSignal): Promise<unknown>;
  /** A probe may have pushed the openings out of a small cache. */
  warmSoon(): void;
}

/** One replica's verdicts on the carriers that its callers use. Its probes run one at a time. */
export class CarrierProbes {
  readonly #subject: Subject;
  readonly #clock: Clock;
  readonly #log: Logger;
  readonly #isVerified: boolean;
  readonly #used = new Set<Carrier>();
  /** A cache of grammars is part of how the engine was started, so these do not run out. */
  #grammars = new Map<GrammarKind, Result>();
  readonly #running = new Map<Carrier, Promise<void>>();
  readonly #restedAtMs = new Map<Carrier, number>();
  #last: Promise<void> = Promise.resolve();

  constructor(subject: Subject, { clock, log }: ReplicaContext, isVerified: boolean) {
    this.#subject = subject;
    this.#clock = clock;
    this.#log = log;
    this.#isVerified = isVerified;
  }

  resultOf(carrier: Carrier): Result | undefined {
    const { trust, history } = this.#subject;
    if (!isGrammar(carrier)) return trust.resultOf(carrier);
    return history.sharedGrammars.has(carrier) ? LEAKS : this.#grammars.get(carrier);
  }

  isClosed(carrier: Carrier): boolean {
    if (!isGrammar(carrier)) return this.#subject.trust.holds(carrier, this.#clock.nowMs());
    return !this.#isVerified || hasPassed(this.resultOf(carrier));
  }

  /** It is neither closed nor known to be open. */
  isUndecided(carrier: Carrier): boolean {
    return !this.isClosed(carrier) && !isFinal(this.resultOf(carrier));
  }

  /** Resolves when its probe has ended, or is not worth waiting for. A hang-up leaves it running. */
  async decide(carrier: Carrier, signal: Signal): Promise<void> {
    this.#used.add(carrier);
    if (this.#clock.nowMs() < (this.#restedAtMs.get(carrier) ?? 0)) return;
    const wait = (limited: AbortSignal): Promise<unknown> =>
      new Promise((resolve) => {
        limited.addEventListener("abort", resolve);
        void this.probe(carrier).then(resolve);
      });
    await withDeadline(signal, MAX_WAIT_MS, wait, this.#clock);
    signal.throwIfAborted();
  }

  /** For a routine round. The engine's other checks do not wait for it. */
  renew(): void {
    for (const carrier of this.#used) void this.probe(carrier);
  }

  forget(): void {
    this.#grammars = new Map();
    this.#restedAtMs.clear();
  }

  /** Never rejects. */
  probe(carrier: Carrier): Promise<void> {
    const running = this.#running.get(carrier);
    if (running !== undefined) return running;
    this.#last = this.#last.then(async () => {
      const { signal } = this.#subject;
      try {
        if (isGrammar(carrier)) await this.#probeGrammars(carrier, signal);
        else await this.#subject.probe(carrier, signal);
        this.#subject.warmSoon();
        this.#restedAtMs.set(carrier, this.#clock.nowMs() + REST_MS);
      } catch (error) {
        if (!signal.aborted) asGatewayError(error, this.#log);
      }
      this.#running.delete(carrier);
    });
    this.#running.set(carrier, this.#last);
    return this.#last;
  }

  /** A result that proves nothing leaves an earlier verdict standing. */
  async #probeGrammars(kind: GrammarKind, signal: AbortSignal): Promise<void> {
    const { examiner, plugin, history } = this.#subject;
    if (history.sharedGrammars.has(kind)) return;
    const grammars = this.#grammars;
    const before = grammars.get(kind);
    const evidence = this.#subject.evidence("own");
    const known = { hasPassed: hasPassed(before), isFenced: !!plugin.status?.fencesText };
    const result = await examiner.probeGrammars(kind, evidence, known, signal);
    // The engine has been replaced meanwhile.
    if (grammars !== this.#grammars) return;
    if (result.outcome === "leaks") history.sharedGrammars.add(kind);
    else if (hasPassed(before)) return;
    grammars.set(kind, result);
    if (result.outcome === before?.outcome) return;
    const level = hasPassed(result) ? "info" : "warn";
    this.#log[level]({ mechanism: kind, ...result }, "the grammar probe has a new result");
  }
}

function isGrammar(carrier: Carrier): carrier is GrammarKind {
  return carrier !== "tools" && carrier !== "publicTools";
}

function hasPassed(result: Result | undefined): boolean {
  return result?.outcome === "isolated" || result?.outcome === "noCache";
}
