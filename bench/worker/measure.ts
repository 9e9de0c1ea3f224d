import { randomInt } from "node:crypto";
import { median } from "../stats/quantile.ts";
import type { Baseline, Timing } from "./baseline.ts";

export const SHORT_PROMPT_TOKENS = 128;

/** These all cost the same number of tokens, so a prompt of any length can be made from them. */
const FILLERS = [" a", " b", " c", " d", " e", " f", " g", " h"];

export interface Plan {
  readonly promptTokens: number;
  readonly outputTokens: number;
  readonly rounds: number;
}

export type Ask = (text: string, outputTokens: number) => Promise<Timing>;

/** Medians over the rounds, in tokens a second. */
export interface Rates {
  readonly prefillTps: number;
  readonly decodeTps: number;
  readonly shortDecodeTps: number;
}

export interface Measured {
  readonly promptTokens: number;
  readonly cachedTokens: number;
  readonly missFirstTokenMs: number;
  readonly hitFirstTokenMs: number;
  readonly hitSpeedup: number;
  readonly worker: Rates;
  readonly transformers?: Rates & { readonly version: string };
}

interface Samples {
  readonly long: Timing[];
  readonly short: Timing[];
}

/** Alternates the worker and the baseline, so that a noisy machine slows both alike. */
export async function measure(
  ask: Ask,
  baseline: Baseline | undefined,
  plan: Plan,
): Promise<Measured> {
  const freshText = await textMaker(ask);
  const ours: Samples = { long: [], short: [] };
  const theirs: Samples = { long: [], short: [] };
  const hits: Timing[] = [];
  await baseline?.measure(SHORT_PROMPT_TOKENS, 2);

  for (let round = 1; round <= plan.rounds; round++) {
    console.error(`Round ${round} of ${plan.rounds}`);
    const text = freshText(plan.promptTokens);
    const long = await ask(text, plan.outputTokens);
    hits.push(await ask(text, 1));
    const short = await ask(freshText(SHORT_PROMPT_TOKENS), plan.outputTokens);
    ours.long.push(long);
    ours.short.push(short);
    if (baseline === undefined) continue;
    theirs.long.push(await baseline.measure(long.promptTokens, plan.outputTokens));
    theirs.short.push(await baseline.measure(short.promptTokens, plan.outputTokens));
  }

  const missFirstTokenMs = median(ours.long.map((reply) => reply.firstTokenMs));
  const hitFirstTokenMs = median(hits.map((reply) => reply.firstTokenMs));
  return {
    promptTokens: median(ours.long.map((reply) => reply.promptTokens)),
    cachedTokens: median(hits.map((reply) => reply.cachedTokens)),
    missFirstTokenMs,
    hitFirstTokenMs,
    hitSpeedup: missFirstTokenMs / hitFirstTokenMs,
    worker: ratesOf(ours),
    transformers: baseline && { ...ratesOf(theirs), version: baseline.version },
  };
}

/** Learns the template's overhead and a filler's cost from two replies, which also warms up. */
async function textMaker(ask: Ask): Promise<(promptTokens: number) => string> {
  const fill = (count: number): string =>
    Array.from({ length: count }, () => FILLERS[randomInt(FILLERS.length)]).join("");
  const small = await ask(fill(8), 2);
  const large = await ask(fill(40), 2);
  const fillerTokens = (large.promptTokens - small.promptTokens) / 32;
  const overheadTokens = small.promptTokens - 8 * fillerTokens;
  return (promptTokens) => fill(Math.round((promptTokens - overheadTokens) / fillerTokens));
}

function ratesOf({ long, short }: Samples): Rates {
  const prefillTps = ({ promptTokens, cachedTokens, firstTokenMs }: Timing): number =>
    (1000 * (promptTokens - cachedTokens)) / firstTokenMs;
  const decodeTps = ({ outputTokens, firstTokenMs, lastByteMs }: Timing): number =>
    (1000 * (outputTokens - 1)) / (lastByteMs - firstTokenMs);
  return {
    prefillTps: median(long.map(prefillTps)),
    decodeTps: median(long.map(decodeTps)),
    shortDecodeTps: median(short.map(decodeTps)),
  };
}
