import type { Signal } from "../../../../core/cancellation.ts";
import { sleep } from "../../../../core/clock.ts";
import { withDeadline } from "../../../../core/deadline.ts";
import { asGatewayError } from "../../../../core/log.ts";
import { type GrammarKind, isGrammarKind } from "../../../../isolation/grammars.ts";
import type { IsolationMode, ModeParts, Probe, Seal } from "../base/mode.ts";
import { lifetimeMsOf } from "../base/probing.ts";
import { type Verdict, verdictSchema } from "../probes/cache-probe.ts";
import type { VerificationSchedule } from "../probes/schedule.ts";
import { type Carrier, isFinal } from "./carriers.ts";
import { probeGrammars } from "./grammars.ts";

/** After this long a request is refused, and the probe goes on for the next. */
const MAX_WAIT_MS = 60_000;
/** Callers cannot keep a replica busy with probes that prove nothing. */
const REST_MS = 2000;
/** Grammars are long, and their cache changes only with a restart, where one can be seen. */
const ROUNDS_PER_GRAMMAR_CHECK = 15;
const LEAKS: Verdict = { outcome: "leaks", evidence: "timing" };

/** A replica's verifier. */
export interface Verified extends ModeParts {
  readonly modes: readonly IsolationMode[];
  readonly seal: Seal;
  readonly schedule: VerificationSchedule;
  readonly runMark: string | undefined;
}

/** One replica's verdicts on the carriers that its callers use. Its probes run one at a time. */
export class CarrierProbes {
  readonly #verifier: Verified;
  readonly #used = new Set<Carrier>();
  /** A cache of grammars is part of how the engine was started, so these do not run out. */
  #grammars = new Map<GrammarKind, Verdict>();
  readonly #passedAtMs = new Map<Carrier, number>();
  readonly #running = new Map<Carrier, Promise<void>>();
  readonly #restedAtMs = new Map<Carrier, number>();
  #last: Promise<void> = Promise.resolve();

  constructor(verifier: Verified) {
    this.#verifier = verifier;
  }

  verdictOf(carrier: Carrier): Verdict | undefined {
    const { trust } = this.#verifier.evidence;
    if (!isGrammarKind(carrier)) return trust.verdictOf(carrier);
    return this.#isShared(carrier) ? LEAKS : this.#grammars.get(carrier);
  }

  isClosed(carrier: Carrier): boolean {
    if (!isGrammarKind(carrier)) return this.#verifier.evidence.holds(carrier);
    return !this.#verifier.adapter.entry.verify || hasPassed(this.verdictOf(carrier));
  }

  /** It is neither closed nor known to be open. */
  isUndecided(carrier: Carrier): boolean {
    return !this.isClosed(carrier) && !isFinal(this.verdictOf(carrier));
  }

  /** Whether some mode would serve a request better for its verdict. */
  isWanted(carrier: Carrier): boolean {
    return this.#probeFor(carrier)?.isWanted?.() ?? false;
  }

  /** Resolves when its probe has ended, or is not worth waiting for. A hang-up leaves it running. */
  async decide(carrier: Carrier, signal: Signal): Promise<void> {
    const { clock } = this.#verifier.context;
    this.#used.add(carrier);
    if (clock.nowMs() < (this.#restedAtMs.get(carrier) ?? 0)) return;
    await this.#awaitProbe(carrier, signal);
  }

  /** A registration can withdraw a verdict that has only just been reached, and is in no hurry. */
  async decideAfterRest(carrier: Carrier, signal: Signal): Promise<void> {
    const { clock } = this.#verifier.context;
    this.#used.add(carrier);
    const restMs = (this.#restedAtMs.get(carrier) ?? 0) - clock.nowMs();
    if (restMs > 0) await sleep(clock, restMs);
    await this.#awaitProbe(carrier, signal);
  }

  /** For a routine round. The engine's other checks do not wait for it. */
  renew(): void {
    const nowMs = this.#verifier.context.clock.nowMs();
    for (const carrier of this.#used) {
      const ageMs = nowMs - (this.#passedAtMs.get(carrier) ?? -Infinity);
      if (ageMs >= this.#grammarIntervalMs) void this.probe(carrier);
    }
  }

  forget(): void {
    this.#grammars = new Map();
    this.#passedAtMs.clear();
    this.#restedAtMs.clear();
  }

  /** Never rejects. */
  probe(carrier: Carrier): Promise<void> {
    const running = this.#running.get(carrier);
    if (running !== undefined) return running;
    this.#last = this.#last.then(async () => {
      const { signal, schedule, context } = this.#verifier;
      const probe = this.#probeFor(carrier);
      try {
        if (isGrammarKind(carrier)) await this.#probeGrammars(carrier, signal);
        else if (probe) await this.#verifier.runProbe(probe, signal);
        // A probe may have pushed the openings out of a small cache.
        schedule.warmSoon();
        this.#restedAtMs.set(carrier, context.clock.nowMs() + REST_MS);
      } catch (error) {
        if (!signal.aborted) asGatewayError(error, context.log);
      }
      this.#running.delete(carrier);
    });
    this.#running.set(carrier, this.#last);
    return this.#last;
  }

  async #awaitProbe(carrier: Carrier, signal: Signal): Promise<void> {
    const { clock } = this.#verifier.context;
    const wait = (limited: AbortSignal): Promise<unknown> =>
      new Promise((resolve) => {
        limited.addEventListener("abort", resolve);
        void this.probe(carrier).then(resolve);
      });
    await withDeadline(signal, MAX_WAIT_MS, wait, clock);
    signal.throwIfAborted();
  }

  get #grammarIntervalMs(): number {
    const { runMark, schedule } = this.#verifier;
    return runMark === undefined ? 0 : ROUNDS_PER_GRAMMAR_CHECK * schedule.probeIntervalMs;
  }

  /** One domain has found such a grammar compiled by another. */
  #isShared(kind: GrammarKind): boolean {
    const { flaws } = this.#verifier.evidence.history;
    return flaws.some((flaw) => flaw.kind === "sharedGrammar" && flaw.grammar === kind);
  }

  #probeFor(carrier: Carrier): Probe | undefined {
    const probes = this.#verifier.modes.flatMap((mode) => mode.probes);
    return probes.find(({ mechanism }) => mechanism === carrier);
  }

  /** An inconclusive verdict leaves an earlier one standing. */
  async #probeGrammars(kind: GrammarKind, signal: AbortSignal): Promise<void> {
    const { modes, context, checks } = this.#verifier;
    const { history, trust } = this.#verifier.evidence;
    if (this.#isShared(kind)) return;
    const grammars = this.#grammars;
    const before = grammars.get(kind);
    const known = { hasPassed: hasPassed(before), isFenced: modes.some((mode) => mode.fencesText) };
    const check = {
      subject: ["grammar", kind, known.isFenced],
      schema: verdictSchema,
      lifetimeMsOf: (verdict: Verdict) => lifetimeMsOf(verdict, this.#grammarIntervalMs),
      run: async (): Promise<Verdict> => {
        const found = await probeGrammars(this.#verifier, kind, known, signal);
        return before && known.hasPassed && found.outcome !== "leaks" ? before : found;
      },
    };
    const { value: verdict, atMs, isOwn } = await checks.check(check, signal);
    // The engine has been replaced or reopened meanwhile.
    if (grammars !== this.#grammars || (trust.isStale && !isOwn)) return;
    if (hasPassed(verdict)) this.#passedAtMs.set(kind, atMs);
    if (verdict.outcome === "leaks") history.noteFlaw({ kind: "sharedGrammar", grammar: kind });
    else if (known.hasPassed) return;
    grammars.set(kind, verdict);
    if (verdict.outcome === before?.outcome) return;
    const level = hasPassed(verdict) ? "info" : "warn";
    context.log[level]({ mechanism: kind, ...verdict }, "the grammar probe has a new result");
  }
}

function hasPassed(verdict: Verdict | undefined): boolean {
  return verdict?.outcome === "isolated" || verdict?.outcome === "noCache";
}
