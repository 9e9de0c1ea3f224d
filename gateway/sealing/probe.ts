import { randomInt, randomUUID } from "node:crypto";
import { freshText } from "../../proto/filler-text.ts";

/** One reply to a probe. Counts are absent where the engine gives none. */
export interface Sample {
  readonly elapsedMs: number;
  readonly promptTokens?: number;
  readonly cachedTokens?: number;
}

/** Sends `text` as the private part of a prompt from the named domain, sealed like real traffic. */
export type Send = (domainName: string, text: string) => Promise<Sample>;

export type Finding =
  | { readonly outcome: "isolated" | "leaks"; readonly evidence: "counters" | "timing" }
  /** The engine's own repeat was never visibly a hit. */
  | { readonly outcome: "noCache" }
  /** Hits came and went, as they do on a saturated engine. */
  | { readonly outcome: "unclear" };

export interface ProbeOptions {
  readonly lengthsInWords: readonly number[];
  /** A replica that has leaked must show twice as much to be trusted again. */
  readonly hasLeaked: boolean;
}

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
/** Markers and text do not always tokenise to the same length. */
const OVERHEAD_MARGIN_TOKENS = 24;

/**
 * Shows whether a domain hits its own prompt while another misses it. Engines accept salts and then
 * ignore them, so only that proves anything. Rejects if a request fails.
 */
export async function runProbe(send: Send, options: ProbeOptions): Promise<Finding> {
  const rigour = options.hasLeaked ? 2 : 1;
  // All that two domains may share is the template and the public text, which this prompt has too.
  const { promptTokens: overheadTokens } = await send(randomUUID(), freshText(1));
  const isHit = ({ cachedTokens = 0 }: Sample): boolean =>
    overheadTokens !== undefined && cachedTokens > overheadTokens + OVERHEAD_MARGIN_TOKENS;

  let finding: Finding = { outcome: "noCache" };
  for (const wordCount of options.lengthsInWords) {
    const counted = await byCounters(send, isHit, freshText(wordCount), rigour * COUNTER_ROUNDS);
    if (counted.outcome !== "noCache") return counted;
    const timed = await byTiming(send, wordCount, rigour * TIMING_ROUNDS);
    if (timed.outcome === "isolated" || timed.outcome === "leaks") {
      // A saturated engine is probed again and again, so one run's odds are not long enough.
      const again = await byTiming(send, wordCount, TIMING_ROUNDS);
      return again.outcome === timed.outcome ? timed : { outcome: "unclear" };
    }
    finding = timed;
  }
  return finding;
}

/** One text passes from domain to domain. Each must miss it, though the one before has just hit. */
async function byCounters(
  send: Send,
  isHit: (sample: Sample) => boolean,
  text: string,
  rounds: number,
): Promise<Finding> {
  for (let round = 0; round <= rounds; round++) {
    const domainName = randomUUID();
    if (isHit(await send(domainName, text))) return { outcome: "leaks", evidence: "counters" };
    if (round < rounds && !isHit(await send(domainName, text))) {
      return { outcome: round === 0 ? "noCache" : "unclear" };
    }
  }
  return { outcome: "isolated", evidence: "counters" };
}

/** Each round asks whether a stranger's time is nearer the cold time or the owner's repeat. */
async function byTiming(send: Send, wordCount: number, rounds: number): Promise<Finding> {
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
    if (
      coldMs - ownerMs >
      Math.max(MIN_SAVING * (coldMs - overheadMs), MIN_SAVING_OVERALL * coldMs)
    ) {
      tally[strangerMs > (coldMs + ownerMs) / 2 ? "isolated" : "leaks"]++;
    }
    if (round - Math.max(tally.isolated, tally.leaks) > maxDissent) {
      return { outcome: tally.isolated + tally.leaks > round / 2 ? "unclear" : "noCache" };
    }
  }
  return { outcome: tally.isolated > tally.leaks ? "isolated" : "leaks", evidence: "timing" };
}
