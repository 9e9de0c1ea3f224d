// Asks one replica the same thing on a miss and on several kinds of hit, and compares the numbers.
import { randomUUID } from "node:crypto";
import { tagOf } from "../../kvcache/purge.ts";
import { freshText } from "../../proto/support/filler-text.ts";
import { withDeadline } from "../core/deadline.ts";
import { GatewayError } from "../core/errors.ts";
import type { GenerationEvent, Usage } from "../core/events.ts";
import type { ChatInput, TextInput } from "../core/request.ts";
import type { EngineContext } from "../engines/context.ts";
import type { Replica } from "../engines/replica.ts";
import { type Caller, domainSpecOf } from "../identity/caller.ts";
import { type Job, jobsInNewDomain } from "../isolation/job.ts";

/** Only `same` lets padded callers reuse each other's text. */
export type HitOutcome = "same" | "differs" | "noNumbers" | "noHit" | "failed";

export interface ComparisonTarget {
  readonly replica: Replica;
  /** Whose lane and budget the probe uses. It enters none of that caller's domains. */
  readonly caller: Caller;
  /** Counts a request of this many bytes in the replica's queue, until the function returned is called. */
  onRequest(size: number): () => void;
}

type Kind = "chat" | "text";
type Domain = (input: ChatInput | TextInput) => Job;

/** Blocks hold 16 tokens on a GPU, 128 on a CPU, and a thousand or more in hybrid models. */
const OPENINGS_IN_WORDS = [40, 280, 1280, 4400];
const SMALLEST_BLOCK_TOKENS = 16;
/** Engines change kernels as a batch grows: llama.cpp does at 64 tokens, and cuts a prompt at 512. */
const LONG_PROMPT_TOKENS = 576;
const TAIL_WORDS = 11;
const TOP_LOGPROBS = 5;
const REQUEST_TIMEOUT_MS = 120_000;
/** After a trial this slow, a longer one would keep the engine from its callers. */
const LONGEST_TRIAL_MS = 5000;

interface Sample {
  readonly numbers: string;
  readonly usage: Usage | undefined;
}

interface Trial {
  readonly openingWords: number;
  readonly words: number;
}

interface TrialResult extends Trial {
  /** Undefined where the engine gave no count of cached tokens. */
  readonly hasHit: boolean | undefined;
  readonly openingTokens: number;
  readonly tokens: number;
  readonly cachedTokens: number;
  /** Sends its text once more, and compares that reply too. */
  repeat(): Promise<void>;
}

/** Ends a comparison before its last trial. */
class Conclusion extends Error {
  constructor(readonly outcome: HitOutcome) {
    super(outcome);
  }
}

export class HitComparison {
  readonly #target: ComparisonTarget;
  readonly #context: EngineContext;
  readonly #signal: AbortSignal;
  readonly #session = randomUUID();
  readonly #revision = Date.now();
  #kind: Kind = "chat";
  #hasDiffered = false;

  constructor(target: ComparisonTarget, context: EngineContext, signal: AbortSignal) {
    this.#target = target;
    this.#context = context;
    this.#signal = signal;
  }

  /** Never rejects. It frees what it has cached, on an engine that can. */
  async run(): Promise<HitOutcome> {
    const { replica, caller } = this.#target;
    let outcome = await this.#outcomeFor("chat");
    // Some models have no chat template, and some give no numbers for reasoning.
    if (outcome === "failed" || outcome === "noNumbers") {
      const second = await this.#outcomeFor("text");
      if (second !== "failed") outcome = second;
    }
    const tags = [tagOf({ session: this.#session })];
    const purge = { tenant: caller.identity.tenant, tags, revision: this.#revision + 1 };
    if (!this.#signal.aborted) await replica.purge?.(purge).catch(() => undefined);
    return this.#hasDiffered ? "differs" : outcome;
  }

  #outcomeFor(kind: Kind): Promise<HitOutcome> {
    this.#kind = kind;
    return this.#climb().catch((error) => (error instanceof Conclusion ? error.outcome : "failed"));
  }

  /** Lengthens the prompt until it hits. With no counters to say when, it tries every length. */
  async #climb(): Promise<HitOutcome> {
    const { clock } = this.#context;
    let outcome: HitOutcome = "failed";
    for (const openingWords of OPENINGS_IN_WORDS) {
      const startedMs = clock.nowMs();
      const result = await this.#tryIfItFits({ openingWords, words: openingWords + TAIL_WORDS });
      if (result === undefined) break;
      const isSlow = clock.nowMs() - startedMs > LONGEST_TRIAL_MS;
      const isFirst = openingWords === OPENINGS_IN_WORDS[0];
      if (result.hasHit ?? isFirst) await this.#tryTogether(trialsAround(result));
      if (result.hasHit) return "same";
      if (isSlow) return "noHit";
      outcome = result.hasHit === undefined ? "same" : "noHit";
    }
    return outcome;
  }

  /** Together and then alone, since an engine may round by what else is in a batch. */
  async #tryTogether(trials: readonly Trial[]): Promise<void> {
    const settled = await Promise.allSettled(trials.map((trial) => this.#tryIfItFits(trial)));
    for (const each of settled) {
      if (each.status === "rejected") throw each.reason;
      await each.value?.repeat();
      if (each.value?.hasHit !== false) continue;
      // In a small cache they push each other out.
      if (!(await this.#try(each.value)).hasHit) throw new Conclusion("noHit");
    }
  }

  #tryIfItFits(trial: Trial): Promise<TrialResult | undefined> {
    return this.#try(trial).catch((error) => {
      if (error instanceof GatewayError && error.code === "context_length_exceeded")
        return undefined;
      throw error;
    });
  }

  async #try({ openingWords, words }: Trial): Promise<TrialResult> {
    const opening = freshText(openingWords);
    const text = `${opening} ${freshText(words - openingWords)}`;
    const domain = this.#newDomain();
    const miss = await this.#send(domain, opening);
    const repeat = await this.#send(domain, opening);
    this.#compare(miss, repeat);
    const partial = await this.#send(domain, text);
    const whole = await this.#send(domain, text);
    this.#compare(partial, whole);
    if (!this.#target.replica.marksPrompts)
      this.#compare(partial, await this.#send(this.#newDomain(), text));

    const counts = [repeat, partial, whole].map(({ usage }) => usage?.cachedTokens);
    const hasCounters = counts.some((count) => count !== undefined);
    const isHit = (count = 0): boolean => count > (miss.usage?.cachedTokens ?? 0);
    return {
      openingWords,
      words,
      hasHit: hasCounters ? counts.every((count) => isHit(count)) : undefined,
      openingTokens: miss.usage?.promptTokens ?? openingWords,
      tokens: whole.usage?.promptTokens ?? words,
      cachedTokens: whole.usage?.cachedTokens ?? whole.usage?.promptTokens ?? words,
      repeat: async () => this.#compare(whole, await this.#send(domain, text)),
    };
  }

  #compare(one: Sample, other: Sample): void {
    if (one.numbers === other.numbers) return;
    this.#hasDiffered = true;
    throw new Conclusion("differs");
  }

  #newDomain(): Domain {
    const { replica, caller } = this.#target;
    const { modelName: model, secret } = this.#context;
    const own = domainSpecOf(caller);
    // A session can be purged afterwards, but a replica that leaks takes plain scope shared only.
    const spec =
      replica.probeState === "leaks"
        ? own
        : { ...own, scope: "tenant" as const, narrowing: { session: this.#session } };
    const jobOf = jobsInNewDomain(spec, this.#revision, secret);
    const settings = { stop: [], maxOutputTokens: 1, topLogprobs: TOP_LOGPROBS };
    const sampling = { temperature: 0 };
    return (input) =>
      jobOf({ model, input, sampling, ...settings, narrowing: {}, extraFields: {} });
  }

  #send(domain: Domain, text: string): Promise<Sample> {
    const job = domain(
      this.#kind === "text"
        ? { kind: "text", text }
        : { kind: "chat", messages: [{ role: "user", content: text }], tools: [] },
    );
    const read = async (signal: AbortSignal): Promise<Sample> => {
      const { replica } = this.#target;
      const refusal = replica.refusalOf(job);
      if (refusal) throw refusal;
      const numbers: unknown[] = [];
      let usage: Usage | undefined;
      for await (const event of (await replica.generate(job, signal)).events) {
        numbers.push(...numbersIn(event));
        if (event.kind === "finish") usage = event.usage;
      }
      if (numbers.length === 0) throw new Conclusion("noNumbers");
      return { numbers: JSON.stringify(numbers), usage };
    };
    const end = this.#target.onRequest(text.length);
    return withDeadline(this.#signal, REQUEST_TIMEOUT_MS, read, this.#context.clock).finally(end);
  }
}

/**
 * Prompts that end inside a block, on one, and one token after one, since an engine may have a kernel
 * for each. What was cached of the last trial is a whole number of blocks.
 */
function trialsAround(last: TrialResult): Trial[] {
  const tokensPerWord = Math.max(1, Math.round((last.tokens - last.openingTokens) / TAIL_WORDS));
  const blocksTokens = SMALLEST_BLOCK_TOKENS * Math.ceil(last.cachedTokens / SMALLEST_BLOCK_TOKENS);
  const wordsFor = (tokens: number): number => {
    const least = Math.max(1, Math.ceil((tokens - last.tokens) / tokensPerWord));
    const choices = Array.from({ length: SMALLEST_BLOCK_TOKENS }, (_, index) => least + index);
    const endsAlike = (added: number): boolean =>
      (last.tokens + added * tokensPerWord - tokens) % SMALLEST_BLOCK_TOKENS === 0;
    return last.words + (choices.find(endsAlike) ?? least);
  };
  const longTokens = Math.max(LONG_PROMPT_TOKENS, 2 * blocksTokens) + 7;
  return [longTokens, 2 * blocksTokens, 2 * blocksTokens + 1].map((tokens, index) => {
    const words = wordsFor(tokens);
    const openingWords = last.openingWords + Math.floor((index * (words - last.openingWords)) / 3);
    return { openingWords, words };
  });
}

/** Log probabilities that are only 0 and "impossible" were taken after sampling, and say nothing. */
function numbersIn(event: GenerationEvent): unknown[] {
  if (event.kind === "finish") {
    return event.logitDigest
      ? [event.logitDigest]
      : (event.results ?? []).map(({ value }) => value);
  }
  const tokens = event.kind === "text" ? (event.logprobs ?? []) : [];
  const logprobs = tokens.flatMap(({ logprob, top }) => [
    logprob,
    ...top.map((each) => each.logprob),
  ]);
  return new Set(logprobs).size > 2 ? logprobs.sort((left, right) => left - right) : [];
}
