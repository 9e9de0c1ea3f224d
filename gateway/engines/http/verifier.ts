import { isDeepStrictEqual } from "node:util";
import type { HttpModel } from "../../../proto/config/models.ts";
import type { PublicPrompt } from "../../isolation/public-prompts.ts";
import type { Logger } from "../../log.ts";
import { passes } from "../../sealing/canary.ts";
import { type Abilities, planFor } from "../../sealing/plan.ts";
import { caseName, PLAIN_SHAPE } from "../../sealing/shapes.ts";
import { type Mechanism, Trust } from "../../sealing/trust.ts";
import type { Adapter } from "./adapter.ts";
import { reasonOf } from "./engine-errors.ts";
import { conversation, Examiner } from "./examiner.ts";

const REST_IN_HEALTH_INTERVALS = 5;

/** Keeps one replica's canary, probes and warm-up current, and says what they allow. */
export class Verifier {
  readonly examiner: Examiner;
  /** The prompts that this replica could share, if its template and marker pass. */
  prompts: readonly PublicPrompt[] = [];
  readonly needsMarkerFirst: boolean;
  trust: Trust;
  /** The first canary, probes and warm-up since the engine came up have ended. */
  isSettled = false;
  readonly #entry: HttpModel;
  readonly #probeIntervalMs: number;
  readonly #log: Logger;
  /** The prompts that were wanted at the last warm-up. */
  #warmedPartitions = new Set<string>();
  #round = new AbortController();
  #verifyAtMs = 0;
  #warmAtMs = 0;
  #fruitlessRounds = 0;
  #restedAtMs = 0;
  #isHurried = false;
  #templateChanges = 0;
  /** How many cases the last canary rendered. */
  #caseCount = 0;
  /** Outlasts `trust`, so that a restart does not lower the bar for a replica that has leaked. */
  #hasEverLeaked = false;

  constructor(adapter: Adapter, secret: string, prompts: readonly PublicPrompt[], log: Logger) {
    const { entry, dialect } = adapter;
    this.examiner = new Examiner(adapter, secret);
    this.needsMarkerFirst = !dialect.hasSalt && entry.cache !== "none";
    this.trust = new Trust(entry);
    this.#entry = entry;
    this.#probeIntervalMs =
      entry.probeIntervalMs ?? Math.min(dialect.probeIntervalMs, entry.verdictTtlMs / 3);
    this.#log = log;
    this.setPrompts(prompts);
  }

  setPrompts(prompts: readonly PublicPrompt[]): void {
    const { publicMode, cache } = this.#entry;
    const shareable = publicMode === "marker" && cache !== "none" ? prompts : [];
    if (!isDeepStrictEqual(shareable, this.prompts)) this.hurry();
    this.prompts = shareable;
  }

  get needsCanary(): boolean {
    return this.needsMarkerFirst || this.prompts.length > 0;
  }

  /** A prompt is shared only once it is warm, or its first user could be told from the next. */
  abilities(nowMs: number, prompt?: PublicPrompt): Abilities {
    const isWarm = prompt === undefined || this.#warmedPartitions.has(prompt.partition);
    return {
      needsMarkerFirst: this.needsMarkerFirst,
      canSharePublic: isWarm && this.prompts.length > 0 && this.trust.holds("public", nowMs),
      canary: this.trust.canary(nowMs),
    };
  }

  /** For an engine that has been down or replaced: nothing shown about it counts any more. */
  forgetAll(): void {
    this.trust = new Trust(this.#entry);
    this.isSettled = false;
    this.#verifyAtMs = 0;
    this.#fruitlessRounds = 0;
    this.#caseCount = 0;
    this.stop();
  }

  /** Requests take the safer mode until the next round. Proofs of the salt stand, and may finish. */
  forgetTemplate(): void {
    this.trust.forgetCanary();
    this.#templateChanges++;
    this.#caseCount = 0;
    this.hurry();
  }

  /** Brings the next round forward, as far as leaves the engine some rest between rounds. */
  hurry(): void {
    this.#isHurried = true;
  }

  /** Abandons the round in progress, whose findings may be about an engine that is gone. */
  stop(): void {
    this.#round.abort();
  }

  async runWhatIsDue(): Promise<void> {
    this.#round = new AbortController();
    const { signal } = this.#round;
    try {
      if (
        performance.now() >=
        (this.#isHurried ? Math.min(this.#restedAtMs, this.#verifyAtMs) : this.#verifyAtMs)
      ) {
        this.#isHurried = false;
        await this.#verify(signal);
        // The probes may have pushed the public prompts out of every slot.
        await this.#warm(await this.examiner.slotCount(signal), signal);
      } else if (performance.now() >= this.#warmAtMs) {
        await this.#warm(1, signal);
      }
      signal.throwIfAborted();
      this.isSettled = true;
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  async #verify(signal: AbortSignal): Promise<void> {
    let isConclusive = !this.needsCanary || (await this.#renewCanary(signal));
    for (const mechanism of this.#mechanisms()) {
      const abilities = this.abilities(performance.now());
      const result = await this.examiner.probe(mechanism, abilities, this.#hasEverLeaked, signal);
      signal.throwIfAborted();
      if (result.outcome !== this.trust.resultOf(mechanism)?.outcome) {
        const level =
          result.outcome === "isolated" ? "info" : result.outcome === "leaks" ? "error" : "warn";
        this.#log[level]({ mechanism, ...result }, "the isolation probe has a new result");
      }
      this.trust.record(mechanism, result, performance.now());
      this.#hasEverLeaked ||= result.outcome === "leaks";
      // Many servers have no text route, so that probe alone does not hurry the next round.
      if (mechanism !== "text" && result.outcome !== "leaks") {
        isConclusive &&=
          this.trust.holds(mechanism, performance.now()) && result.outcome !== "failed";
      }
    }

    this.#fruitlessRounds = isConclusive ? 0 : this.#fruitlessRounds + 1;
    const retryMs = isConclusive
      ? Number.POSITIVE_INFINITY
      : this.#entry.healthIntervalMs * 2 ** this.#fruitlessRounds;
    this.#verifyAtMs = performance.now() + Math.min(retryMs, this.#probeIntervalMs);
    this.#restedAtMs = performance.now() + REST_IN_HEALTH_INTERVALS * this.#entry.healthIntervalMs;
  }

  #mechanisms(): Mechanism[] {
    if (!this.#entry.verify) return [];
    const canary = this.trust.canary(performance.now());
    const hasPublic =
      this.prompts.length > 0 && passes(canary, [caseName(PLAIN_SHAPE)], "afterPublic");
    return hasPublic ? ["chat", "text", "public"] : ["chat", "text"];
  }

  async #renewCanary(signal: AbortSignal): Promise<boolean> {
    try {
      const changesBefore = this.#templateChanges;
      const report = await this.examiner.canary(this.prompts, signal);
      signal.throwIfAborted();
      if (this.#templateChanges !== changesBefore) return false;
      this.trust.recordCanary(report, performance.now());
      // A passing fault looks like a template's refusal, so missing cases are asked about again soon.
      const lacksCases =
        report.size < this.#caseCount ||
        (this.needsMarkerFirst && !report.has(caseName(PLAIN_SHAPE)));
      this.#caseCount = report.size;
      return !lacksCases;
    } catch (error) {
      signal.throwIfAborted();
      this.#log.warn({ reason: reasonOf(error) }, "the template canary did not finish");
      return false;
    }
  }

  /** Copies sent at the same time land in different slots. */
  async #warm(copies: number, signal: AbortSignal): Promise<void> {
    const abilities = this.abilities(performance.now());
    const { prompts } = this;
    for (const prompt of prompts) {
      for (const tools of [[], ...prompt.toolSets]) {
        const plan = planFor({ ...conversation(prompt.text, ""), tools }, prompt, abilities);
        if (!("kind" in plan) || plan.kind !== "public") continue;
        const warmings = Array.from({ length: copies }, () =>
          this.examiner.warm(prompt, tools, signal),
        );
        await Promise.all(warmings).catch((error) => {
          signal.throwIfAborted();
          this.#log.warn({ prompt: prompt.name, reason: reasonOf(error) }, "a warm-up failed");
        });
      }
    }
    this.#warmedPartitions = new Set(prompts.map(({ partition }) => partition));
    this.#warmAtMs = performance.now() + this.#entry.warmIntervalMs;
  }
}
