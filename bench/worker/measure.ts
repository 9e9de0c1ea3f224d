import { median } from "../stats/quantile.ts";
import { type Ask, type MakeText, rateTogether, type Timing, textMaker } from "./asking.ts";
import type { Baseline } from "./baseline.ts";
import type { LlamaServer } from "./llama-server.ts";

export const SHORT_PROMPT_TOKENS = 128;
export const STREAM_PROMPT_TOKENS = 64;

export interface Plan {
  readonly promptTokens: number;
  readonly outputTokens: number;
  readonly streams: readonly number[];
  readonly streamTokens: number;
  readonly rounds: number;
}

export interface Servers {
  readonly ask: Ask;
  readonly transformers?: Baseline;
  readonly llamaCpp?: LlamaServer;
}

/** Medians over the rounds, in tokens a second. */
export interface Rates {
  readonly prefillTps: number;
  readonly decodeTps: number;
  readonly shortDecodeTps: number;
  /** By the number of streams: their output together, with their prompts' time counted. */
  readonly streamsTps: Readonly<Record<number, number>>;
}

export interface Measured {
  readonly promptTokens: number;
  readonly cachedTokens: number;
  readonly missFirstTokenMs: number;
  readonly hitFirstTokenMs: number;
  readonly hitSpeedup: number;
  readonly worker: Rates;
  readonly transformers?: Rates & { readonly version: string };
  readonly llamaCpp?: Rates & { readonly version: string };
}

class Samples {
  readonly long: Timing[] = [];
  readonly short: Timing[] = [];
  readonly together = new Map<number, number[]>();
}

/** Alternates the servers, so that a noisy machine slows all alike. */
export async function measure(
  { ask, transformers, llamaCpp }: Servers,
  plan: Plan,
): Promise<Measured> {
  const freshText = await textMaker(ask);
  const samples = { worker: new Samples(), transformers: new Samples(), llamaCpp: new Samples() };
  const hits: Timing[] = [];
  await transformers?.measure(SHORT_PROMPT_TOKENS, 2);
  await llamaCpp?.ask(freshText(SHORT_PROMPT_TOKENS), 2);

  for (let round = 1; round <= plan.rounds; round++) {
    console.error(`Round ${round} of ${plan.rounds}`);
    const texts = { long: freshText(plan.promptTokens), short: freshText(SHORT_PROMPT_TOKENS) };
    const long = await ask(texts.long, plan.outputTokens);
    hits.push(await ask(texts.long, 1));
    const short = await ask(texts.short, plan.outputTokens);
    samples.worker.long.push(long);
    samples.worker.short.push(short);
    if (transformers) {
      samples.transformers.long.push(
        await transformers.measure(long.promptTokens, plan.outputTokens),
      );
      samples.transformers.short.push(
        await transformers.measure(short.promptTokens, plan.outputTokens),
      );
    }
    if (llamaCpp) {
      samples.llamaCpp.long.push(await llamaCpp.ask(texts.long, plan.outputTokens));
      samples.llamaCpp.short.push(await llamaCpp.ask(texts.short, plan.outputTokens));
    }
    await measureStreams(ask, freshText, plan, samples.worker);
    if (llamaCpp) await measureStreams(llamaCpp.ask, freshText, plan, samples.llamaCpp);
  }

  const missFirstTokenMs = median(samples.worker.long.map((reply) => reply.firstTokenMs));
  const hitFirstTokenMs = median(hits.map((reply) => reply.firstTokenMs));
  return {
    promptTokens: median(samples.worker.long.map((reply) => reply.promptTokens)),
    cachedTokens: median(hits.map((reply) => reply.cachedTokens)),
    missFirstTokenMs,
    hitFirstTokenMs,
    hitSpeedup: missFirstTokenMs / hitFirstTokenMs,
    worker: ratesOf(samples.worker),
    transformers: transformers && {
      ...ratesOf(samples.transformers),
      version: transformers.version,
    },
    llamaCpp: llamaCpp && { ...ratesOf(samples.llamaCpp), version: llamaCpp.version },
  };
}

async function measureStreams(
  ask: Ask,
  freshText: MakeText,
  { streams, streamTokens }: Plan,
  { together }: Samples,
): Promise<void> {
  const request = (): Promise<Timing> => ask(freshText(STREAM_PROMPT_TOKENS), streamTokens);
  for (const count of streams) {
    const rate = await rateTogether(Array(count).fill(request));
    together.set(count, [...(together.get(count) ?? []), rate]);
  }
}

function ratesOf({ long, short, together }: Samples): Rates {
  const prefillTps = ({ promptTokens, cachedTokens, firstTokenMs }: Timing): number =>
    (1000 * (promptTokens - cachedTokens)) / firstTokenMs;
  const decodeTps = ({ outputTokens, firstTokenMs, lastByteMs }: Timing): number =>
    (1000 * (outputTokens - 1)) / (lastByteMs - firstTokenMs);
  return {
    prefillTps: median(long.map(prefillTps)),
    decodeTps: median(long.map(decodeTps)),
    shortDecodeTps: median(short.map(decodeTps)),
    streamsTps: Object.fromEntries([...together].map(([count, rates]) => [count, median(rates)])),
  };
}
