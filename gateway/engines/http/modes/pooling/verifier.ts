import type { ServerHistory } from "../../../../isolation/server-history.ts";
import type { ReplicaContext } from "../../../context.ts";
import { type Assessment, fails, holds } from "../../../diagnosis.ts";
import { REOPENING_ADVICE } from "../../verifier.ts";
import { reasonOf } from "../../wire/client/engine-errors.ts";
import type { Adapter } from "../../wire/generation/adapter.ts";
import { readContextTokens, readOccupancy } from "../../wire/server/server-facts.ts";
import { fillWordCache } from "../../wire/server/word-cache.ts";
import { explain, Trust } from "../base/trust.ts";
import { VerificationSchedule } from "../probes/schedule.ts";
import { mechanismsOf, probePooling, readVectorLength } from "./probe.ts";

/** Keeps the probes of one embedding or reranking server current, and says what they allow. */
export class PoolingVerifier {
  trust: Trust;
  contextTokens: number | undefined;
  vectorLength: number | undefined;
  signOfSeveral: string | undefined;
  readonly #adapter: Adapter;
  readonly #context: ReplicaContext;
  readonly #history: ServerHistory;
  readonly #schedule: VerificationSchedule;
  #round = new AbortController();
  #hasFilledWords = false;

  constructor(adapter: Adapter, context: ReplicaContext) {
    const { entry, dialect } = adapter;
    const probeIntervalMs =
      entry.probeIntervalMs ?? Math.min(dialect.probeIntervalMs, entry.verdictTtlMs / 3);
    this.#adapter = adapter;
    this.#context = context;
    this.#history = context.histories.of(context.name);
    this.#schedule = new VerificationSchedule(context.clock, { ...entry, probeIntervalMs });
    this.trust = new Trust(entry, this.#history);
  }

  get isProven(): boolean {
    const nowMs = this.#context.clock.nowMs();
    return mechanismsOf(this.#adapter).every((each) => this.trust.holds(each, nowMs));
  }

  /** Promise P1. */
  get isolation(): Assessment {
    const { dialect, entry } = this.#adapter;
    const failure = (how: string, problem: string, fix: string): Assessment => ({
      verdict: fails(how),
      findings: [{ severity: "error", problem, fix }],
    });
    if (this.trust.leaks) {
      const fix = dialect.hasSalt
        ? `Use an engine that applies cache_salt to ${entry.task}, or turn its prefix cache off and set cache: none.`
        : "llama.cpp reuses a decoder's last input whatever it is told. Serve an encoder, or use vLLM.";
      return failure(
        "the probe found a leak",
        "One domain hit another's input.",
        `${fix} ${REOPENING_ADVICE}`,
      );
    }
    if (this.signOfSeveral !== undefined) {
      const problem = `The URL leads to several servers, and the probe reached only some: ${this.signOfSeveral}.`;
      return failure(
        "not claimed for servers that were not probed",
        problem,
        "List each server's own URL.",
      );
    }
    const results = mechanismsOf(this.#adapter).map((each) => this.trust.resultOf(each));
    const doubt = results.find((result) => result?.outcome !== "isolated");
    if (!entry.verify) return { verdict: fails("verify: false turns the probe off"), findings: [] };
    if (this.isProven) {
      const how =
        doubt?.outcome === "noCache" ? "cache: none, and no repeat of many was a hit" : "salt";
      return { verdict: holds(how), findings: [] };
    }
    const fix =
      doubt?.outcome === "noCache"
        ? `If ${dialect.title} keeps no cache for this model, as for any encoder, set cache: none.`
        : "Check urls, apiKey, task and upstreamModel, or run again when the engine is less busy.";
    return failure(
      "unproven",
      `Isolation is unproven, so requests are refused: ${explain(doubt)}`,
      fix,
    );
  }

  /** For an engine that has been down or replaced. Only a leak is held against it still. */
  forget(): void {
    this.#round.abort();
    this.#startOver();
  }

  async runWhatIsDue(): Promise<void> {
    if (this.trust.isStale) this.#startOver();
    if (!this.#schedule.takeRound()) return;
    this.#round = new AbortController();
    const { signal } = this.#round;
    try {
      await this.#verify(signal);
    } catch (error) {
      if (signal.aborted) return;
      this.#context.log.warn({ reason: reasonOf(error) }, "a check of the replica did not finish");
    }
    this.#schedule.noteRound(this.isProven || this.trust.leaks);
  }

  #startOver(): void {
    this.trust = new Trust(this.#adapter.entry, this.#history);
    this.#hasFilledWords = false;
    this.#schedule.startOver();
  }

  async #verify(signal: AbortSignal): Promise<void> {
    const adapter = this.#adapter;
    const { clock, log } = this.#context;
    const occupancy = await readOccupancy(adapter, !this.isProven, signal);
    this.signOfSeveral = occupancy.isSeveral ? occupancy.sign : undefined;
    if (!occupancy.isSeveral) this.#history.noteProcess(occupancy.process);
    if (this.trust.isStale) this.#startOver();
    this.contextTokens = adapter.entry.contextTokens ?? (await readContextTokens(adapter, signal));
    this.vectorLength = (await readVectorLength(adapter, signal)) ?? this.vectorLength;
    if (!this.#hasFilledWords) await fillWordCache(adapter, this.contextTokens, signal);
    this.#hasFilledWords = true;

    for (const mechanism of adapter.entry.verify ? mechanismsOf(adapter) : []) {
      const target = {
        adapter,
        contextTokens: this.contextTokens,
        hasLeaked: this.#history.hasEverLeaked,
      };
      const result = await probePooling(target, mechanism, signal);
      signal.throwIfAborted();
      if (result.outcome !== this.trust.resultOf(mechanism)?.outcome) {
        const level = result.outcome === "leaks" ? "error" : "info";
        log[level]({ mechanism, ...result }, "the isolation probe has a new result");
      }
      this.trust.record(mechanism, result, clock.nowMs());
      if (this.trust.leaks) return;
    }
  }
}
