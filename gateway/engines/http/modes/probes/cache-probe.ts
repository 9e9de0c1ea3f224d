import { randomInt, randomUUID } from "node:crypto";
import { z } from "zod";
import { freshText } from "../../../../../proto/support/filler-text.ts";

/** One reply to a probe. Counts are absent where the engine gives none. */
export interface Sample {
  readonly elapsedMs: number;
  readonly promptTokens?: number;
  readonly cachedTokens?: number;
}

/** Sends `text` as the private part of a prompt from the named domain, sealed like real traffic. */
export type Send = (domainName: string, text: string) => Promise<Sample>;

/** How a probe passed, so that the next can be a spot check. */
const passSchema = z.object({
  /** The length of text that was enough. */
  wordCount: z.int().positive().optional(),
  /** How many spot checks have followed the last full probe. */
  spotCount: z.int().nonnegative().optional(),
});

export const verdictSchema = z.discriminatedUnion("outcome", [
  passSchema.extend({
    outcome: z.enum(["isolated", "leaks"]),
    evidence: z.enum(["counters", "timing"]),
  }),
  // The engine's own repeat was never visibly a hit.
  passSchema.extend({ outcome: z.literal("noCache") }),
  // Hits came and went, as they do on a saturated engine.
  z.object({ outcome: z.literal("unclear") }),
  // A request failed. With `isRefusal`, the engine takes none of that kind.
  z.object({ outcome: z.literal("failed"), reason: z.string(), isRefusal: z.boolean().optional() }),
]);

export type Verdict = z.output<typeof verdictSchema>;

export interface ProbeOptions {
  readonly lengthsInWords: readonly number[];
  /** A replica that has leaked must show twice as much to be trusted again. */
  readonly hasLeaked: boolean;
  readonly breadth?: Breadth;
  /** The last verdict, if nothing has changed since. A spot check can then renew it. */
  readonly standing?: Verdict;
  /** A spot check's text stays as long as the full probe's. An external tier keeps only long chunks. */
  readonly keepsLength?: boolean;
}

/** How many further texts to try, for how long. A router may send each to another server. */
export interface Breadth {
  readonly textCount: number;
  readonly timeMs: number;
}

type IsHit = (sample: Sample) => boolean;

const LEAKS: Verdict = { outcome: "leaks", evidence: "counters" };

/**
 * Eviction at just the right moments can make a leaking engine look sound for a round, at odds of at
 * most one in four. Seven such rounds in a row are under one in ten thousand.
 */
const COUNTER_ROUNDS = 7;
/** Noise alone fakes a timed round at most one time in three, and nine in ten under one in a thousand. */
const TIMING_ROUNDS = 10;
/** A timed repeat is a hit if it saves these shares of the time due to its text, and of the whole. */
const MIN_SAVING = 0.3;
const MIN_SAVING_OVERALL = 0.05;
/** Among this many requests, two reach the same cache if one URL hides up to 32 of them. */
const CROWD_SIZE = 33;
/** A lull in the load can fake one timed crowd, but not this many in a row. */
const CROWD_ROUNDS = 3;
const MAX_SLOW_REPEATS = 3;
/** Markers and text do not always tokenise to the same length. */
const OVERHEAD_MARGIN_TOKENS = 24;
/** The least text that is sure to fill blocks of 16 tokens past that margin. */
const MIN_SPOT_WORDS = 64;
const SPOT_TIMING_ROUNDS = 2;
/** A full probe follows, for what short texts and few domains cannot show. */
const MAX_SPOT_CHECKS = 59;

/**
 * Shows whether a domain hits its own prompt while another misses it. Engines accept salts and then
 * ignore them, so only that proves anything. Rejects if a request fails.
 */
export async function runProbe(send: Send, options: ProbeOptions): Promise<Verdict> {
  const rigour = options.hasLeaked ? 2 : 1;
  const isHit = await learnHits(send);
  const renewed = await spotCheck(send, isHit, options);
  if (renewed) return renewed;

  // Hits also come and go when one URL hides several caches, and counters can still show a leak there.
  const unclearOrLeaks = async (wordCount = 0): Promise<Verdict> =>
    (await findsLeakInCrowd(send, isHit, freshText(wordCount))) ? LEAKS : { outcome: "unclear" };

  let verdict: Verdict = { outcome: "noCache" };
  for (const wordCount of options.lengthsInWords) {
    const counted = await byCounters(send, isHit, freshText(wordCount), rigour * COUNTER_ROUNDS);
    if (counted.outcome === "isolated") {
      const { breadth } = options;
      const leaks = breadth && (await findsLeakInBreadth(send, isHit, wordCount, breadth));
      return leaks ? LEAKS : { ...counted, wordCount };
    }
    if (counted.outcome === "unclear") return unclearOrLeaks(wordCount);
    if (counted.outcome !== "noCache") return counted;
    const timed = await byTiming(send, wordCount, rigour * TIMING_ROUNDS);
    if (timed.outcome === "isolated" || timed.outcome === "leaks") {
      // A saturated engine is probed again and again, so one run's odds are not long enough.
      const again = await byTiming(send, wordCount, TIMING_ROUNDS);
      return again.outcome === timed.outcome ? { ...timed, wordCount } : unclearOrLeaks(wordCount);
    }
    verdict = timed;
  }
  return verdict.outcome === "noCache"
    ? amongHiddenCaches(send, isHit, options)
    : unclearOrLeaks(options.lengthsInWords[0]);
}

/** The same question on one text, for a cache that has too little room for the other means. */
export async function probeByCounters(
  send: Send,
  wordCount: number,
  options: ProbeOptions,
): Promise<Verdict> {
  const isHit = await learnHits(send);
  const renewed = await spotCheck(send, isHit, options);
  if (renewed) return renewed;
  const rounds = (options.hasLeaked ? 2 : 1) * COUNTER_ROUNDS;
  const verdict = await byCounters(send, isHit, freshText(wordCount), rounds);
  return verdict.outcome === "isolated" ? { ...verdict, wordCount } : verdict;
}

/** Renews a standing verdict with a few short requests. At the least doubt it gives nothing. */
async function spotCheck(
  send: Send,
  isHit: IsHit,
  { standing, lengthsInWords, keepsLength }: ProbeOptions,
): Promise<Verdict | undefined> {
  if (standing?.outcome !== "isolated" && standing?.outcome !== "noCache") return undefined;
  const { spotCount = 0, wordCount = lengthsInWords[0] ?? 0 } = standing;
  if (spotCount >= MAX_SPOT_CHECKS) return undefined;
  const renewed = { ...standing, spotCount: spotCount + 1 };
  if (standing.outcome === "noCache") {
    return (await isStillUncached(send, isHit, wordCount)) ? renewed : undefined;
  }
  if (standing.evidence === "timing") {
    const timed = await byTiming(send, wordCount, SPOT_TIMING_ROUNDS);
    return timed.outcome === "isolated" ? renewed : undefined;
  }

  // The first spot check finds how short a text still fills one of this engine's blocks.
  const mayShorten = spotCount === 0 && !keepsLength;
  for (let words = mayShorten ? MIN_SPOT_WORDS : wordCount; ; words *= 2) {
    const [owner, length] = [randomUUID(), Math.min(words, wordCount)];
    const text = freshText(length);
    const { cachedTokens: coldTokens = 0 } = await send(owner, text);
    const ownerHits = isHit(await send(owner, text));
    if (!ownerHits && length < wordCount) continue;
    const stranger = await send(randomUUID(), text);
    if (isHit(stranger)) return LEAKS;
    // A template may write much after the text, so a hit on the text alone is less than `isHit` asks.
    const isCold = (stranger.cachedTokens ?? 0) <= coldTokens + OVERHEAD_MARGIN_TOKENS;
    return ownerHits && isCold ? { ...renewed, wordCount: length } : undefined;
  }
}

async function isStillUncached(send: Send, isHit: IsHit, wordCount: number): Promise<boolean> {
  const [owner, text] = [randomUUID(), freshText(wordCount)];
  const overhead = await send(owner, freshText(1));
  const cold = await send(owner, text);
  const repeat = await send(owner, text);
  return !isHit(repeat) && !savesEnough(repeat.elapsedMs, cold.elapsedMs, overhead.elapsedMs);
}

/** Shows whether a repeat is computed whole when the engine is asked to. It needs counters. */
export async function probeUncached(
  send: Send,
  { lengthsInWords }: ProbeOptions,
): Promise<Verdict> {
  const text = freshText(lengthsInWords[0] ?? 0);
  await send(randomUUID(), text);
  const { cachedTokens } = await send(randomUUID(), text);
  if (cachedTokens === undefined) return { outcome: "unclear" };
  return cachedTokens > 0 ? LEAKS : { outcome: "isolated", evidence: "counters" };
}

/** All that two domains may share is the template and the public text, which a short prompt has too. */
async function learnHits(send: Send): Promise<IsHit> {
  const { promptTokens: overheadTokens } = await send(randomUUID(), freshText(1));
  return ({ cachedTokens = 0 }) =>
    overheadTokens !== undefined && cachedTokens > overheadTokens + OVERHEAD_MARGIN_TOKENS;
}

async function findsLeakInBreadth(
  send: Send,
  isHit: IsHit,
  wordCount: number,
  { textCount, timeMs }: Breadth,
): Promise<boolean> {
  let elapsedMs = 0;
  for (let tried = 0; tried < textCount && elapsedMs < timeMs; tried++) {
    const text = freshText(wordCount);
    const first = await send(randomUUID(), text);
    const second = await send(randomUUID(), text);
    if (isHit(second)) return true;
    elapsedMs += first.elapsedMs + second.elapsedMs;
  }
  return false;
}

async function findsLeakInCrowd(send: Send, isHit: IsHit, text: string): Promise<boolean> {
  for (let sent = 0; sent < CROWD_SIZE; sent++) {
    if (isHit(await send(randomUUID(), text))) return true;
  }
  return false;
}

/** A repeat also misses when a balancer has sent it to another cache, so one miss shows nothing. */
async function amongHiddenCaches(
  send: Send,
  isHit: IsHit,
  { lengthsInWords: [wordCount = 0] }: ProbeOptions,
): Promise<Verdict> {
  const text = freshText(wordCount);
  if (await findsLeakInCrowd(send, isHit, text)) return LEAKS;
  let quickRounds = 0;
  while (quickRounds < CROWD_ROUNDS && (await isQuickInCrowd(send, wordCount))) quickRounds++;
  if (quickRounds === CROWD_ROUNDS) return { outcome: "leaks", evidence: "timing" };

  const owner = randomUUID();
  for (let sent = 0; sent < CROWD_SIZE; sent++) {
    if (isHit(await send(owner, text))) return { outcome: "unclear" };
  }
  return { outcome: "noCache" };
}

/**
 * With no counters: once a crowd has sent a text, every cache holds it, and strangers are quick.
 * Nothing else is sent meanwhile, since each of llama.cpp's slots holds only its last prompt.
 */
async function isQuickInCrowd(send: Send, wordCount: number): Promise<boolean> {
  const timesOf = async (count: number, textOf: () => string): Promise<number[]> => {
    const timesMs: number[] = [];
    while (timesMs.length < count) timesMs.push((await send(randomUUID(), textOf())).elapsedMs);
    return timesMs;
  };
  const colds = (): Promise<number[]> => timesOf(TIMING_ROUNDS / 2, () => freshText(wordCount));
  const text = freshText(wordCount);
  const overheadMs = Math.min(...(await timesOf(2, () => freshText(1))));
  const coldsBeforeMs = await colds();
  const repeatsMs = (await timesOf(CROWD_SIZE + TIMING_ROUNDS, () => text)).slice(CROWD_SIZE);
  const coldMs = Math.min(...coldsBeforeMs, ...(await colds()));
  return repeatsMs.filter((ms) => !savesEnough(ms, coldMs, overheadMs)).length <= MAX_SLOW_REPEATS;
}

function savesEnough(repeatMs: number, coldMs: number, overheadMs: number): boolean {
  const dueMs = Math.max(MIN_SAVING * (coldMs - overheadMs), MIN_SAVING_OVERALL * coldMs);
  return coldMs - repeatMs > dueMs;
}

/** One text passes from domain to domain. Each must miss it, though the one before has just hit. */
async function byCounters(
  send: Send,
  isHit: IsHit,
  text: string,
  rounds: number,
): Promise<Verdict> {
  for (let round = 0; round <= rounds; round++) {
    const domainName = randomUUID();
    if (isHit(await send(domainName, text))) return LEAKS;
    if (round < rounds && !isHit(await send(domainName, text))) {
      return { outcome: round === 0 ? "noCache" : "unclear" };
    }
  }
  return { outcome: "isolated", evidence: "counters" };
}

/** Each round asks whether a stranger's time is nearer the cold time or the owner's repeat. */
async function byTiming(send: Send, wordCount: number, rounds: number): Promise<Verdict> {
  const tally = { isolated: 0, leaks: 0 };
  const maxDissent = rounds / TIMING_ROUNDS;
  for (let round = 1; round <= rounds; round++) {
    const [owner, text] = [randomUUID(), freshText(wordCount)];
    const overheadMs = (await send(randomUUID(), freshText(1))).elapsedMs;
    const coldMs = (await send(owner, text)).elapsedMs;
    // In random order, so that no rhythm in the engine's load can line up with the arms.
    const senders = randomInt(2) === 0 ? [owner, randomUUID()] : [randomUUID(), owner];
    let [ownerMs, strangerMs] = [0, 0];
    for (const sender of senders) {
      const { elapsedMs } = await send(sender, text);
      if (sender === owner) ownerMs = elapsedMs;
      else strangerMs = elapsedMs;
    }
    if (savesEnough(ownerMs, coldMs, overheadMs)) {
      tally[strangerMs > (coldMs + ownerMs) / 2 ? "isolated" : "leaks"]++;
    }
    if (round - Math.max(tally.isolated, tally.leaks) > maxDissent) {
      return { outcome: tally.isolated + tally.leaks > round / 2 ? "unclear" : "noCache" };
    }
  }
  return { outcome: tally.isolated > tally.leaks ? "isolated" : "leaks", evidence: "timing" };
}
