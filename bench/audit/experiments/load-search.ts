import { randomInt } from "node:crypto";
import { RequestFailure } from "../../chat-endpoint.ts";
import { quantile } from "../../stats/quantile.ts";
import { type AuditClient, blamedOn, isUnacceptable } from "../client.ts";
import { type AuditSettings, maxLoadTokensOf, type Sender } from "../plan.ts";
import type { Arm, Values, Work } from "../samples.ts";
import { loadedGuess, loaderOf, sendLoad } from "./loaded.ts";

export const SEVERAL_PROMPTS = 4;

const SHAPES = [1, SEVERAL_PROMPTS].flatMap((prompts) =>
  (["ahead", "behind"] as const).map((placing) => ({ prompts, placing })),
);
const MAX_SIZES = 4;
const BISECTIONS = 3;
/** A reply that takes this many times as long as under the lightest load has been made late. */
const LATE_RATIO = 1.5;
/** The most telling loads so far get more pairs of trials, since one pair is mostly luck. */
const ROUNDS = [
  { keptCount: 6, pairCount: 1 },
  { keptCount: 3, pairCount: 2 },
  { keptCount: 2, pairCount: 3 },
];
/** Gaps between tokens are too noisy for so few trials. The judged ones observe them too. */
const SEARCHED = ["time_to_first_byte", "time_to_last_byte"].flatMap((name) => [
  name,
  `load_${name}`,
]);

const ROUND_PAIRS = ROUNDS.reduce((sum, round) => sum + round.keptCount * round.pairCount, 0);
export const MAX_SEARCH_TRIALS = 2 * (SHAPES.length * MAX_SIZES + BISECTIONS + ROUND_PAIRS);

export type Pair = Record<Arm, Values>;

interface Candidate {
  readonly work: Work;
  readonly pairs: Pair[];
}

/** The amount and placing of the probe's own work at which a right guess and a wrong one differ most. */
export async function mostTellingLoad(client: AuditClient, probe: Sender): Promise<Work> {
  const longest = await longestPrompt(client, loaderOf(client, probe));
  let failure = "";
  async function tryPair(work: Work): Promise<Pair | undefined> {
    const pair: Pair = { hit: {}, miss: {} };
    const arms: Arm[] = randomInt(2) === 0 ? ["hit", "miss"] : ["miss", "hit"];
    try {
      for (const arm of arms) pair[arm] = await loadedGuess(client, probe, work, arm);
      return pair;
    } catch (error) {
      if (!(error instanceof RequestFailure)) throw error;
      failure = error.message;
      return undefined;
    }
  }
  const best = await searchLoads(ladderOf(client.settings, longest), tryPair);
  if (best === undefined) throw new Error(`every load failed, the last because ${failure}`);
  return best;
}

/** The lengths to try in turn, until one fits the model's context. The last is no longer than a secret. */
export function fittingLengthsOf(settings: AuditSettings): number[] {
  let length = maxLoadTokensOf(settings);
  const lengths = [length];
  while (length > settings.promptTokens) {
    length = Math.floor(length / 2);
    lengths.push(length);
  }
  return lengths;
}

/** Servers say their context in many ways or not at all, but each refuses what does not fit. */
async function longestPrompt(client: AuditClient, loader: Sender): Promise<number> {
  let refusal: unknown;
  for (const length of fittingLengthsOf(client.settings)) {
    try {
      await sendLoad(client, loader, client.text(length));
      return length;
    } catch (error) {
      refusal = error;
      if (!isUnacceptable(error)) break;
    }
  }
  throw blamedOn(loader, refusal);
}

/** Each shape at a few sizes, from half a secret up, each the same multiple of the last. */
export function ladderOf(settings: AuditSettings, longestPrompt: number): Work[] {
  return SHAPES.flatMap((shape) => {
    const most = Math.min(maxLoadTokensOf(settings), shape.prompts * longestPrompt);
    const span = Math.max(1, most / (settings.promptTokens / 2));
    const stepCount = Math.min(MAX_SIZES - 1, Math.floor(Math.log2(span)));
    return Array.from({ length: stepCount + 1 }, (_, step) => ({
      ...shape,
      tokens: Math.round(most / span ** ((stepCount - step) / Math.max(1, stepCount))),
    }));
  });
}

/** `tryPair` gives nothing where the server failed, and such a load is dropped. */
export async function searchLoads(
  ladder: readonly Work[],
  tryPair: (work: Work) => Promise<Pair | undefined>,
): Promise<Work | undefined> {
  let candidates: Candidate[] = [];
  async function add(work: Work | undefined): Promise<void> {
    const pair = work && (await tryPair(work));
    if (pair) candidates.push({ work, pairs: [pair] });
  }
  for (const work of ladder) await add(work);
  for (let step = 0; step < BISECTIONS; step++) await add(nearerTheEdge(candidates));

  for (const { keptCount, pairCount } of ROUNDS) {
    candidates = ranked(candidates).slice(0, keptCount);
    for (const { work, pairs } of candidates) {
      for (let count = 0; count < pairCount; count++) {
        // A failure counts as no difference, so that a load which often fails falls behind.
        pairs.push((await tryPair(work)) ?? { hit: {}, miss: {} });
      }
    }
  }
  return ranked(candidates)[0]?.work;
}

/**
 * A deadline shows a hit only under a load that just makes a miss late, which may lie between two
 * sizes. This is halfway from the lightest one that did to the one below it.
 */
function nearerTheEdge(candidates: readonly Candidate[]): Work | undefined {
  const rungs = candidates
    .filter(({ work }) => work.prompts === 1 && work.placing === "ahead")
    .sort((left, right) => left.work.tokens - right.work.tokens);
  const times = rungs.map(({ pairs }) => pairs[0]?.miss.time_to_first_byte ?? 0);
  const index = times.findIndex((time) => time > LATE_RATIO * (times[0] ?? 0));
  const [below, late] = [rungs[index - 1]?.work, rungs[index]?.work];
  return below && late && { ...late, tokens: Math.round(Math.sqrt(below.tokens * late.tokens)) };
}

function ranked(candidates: readonly Candidate[]): Candidate[] {
  return candidates.toSorted((left, right) => separationMs(right) - separationMs(left));
}

/** How far apart the arms are, in the same direction, in three pairs of four. */
function separationMs({ pairs }: Candidate): number {
  const observed = SEARCHED.filter((name) => pairs[0]?.hit[name] !== undefined);
  const separations = observed.map((name) => {
    const differences = pairs.map(({ hit, miss }) => (miss[name] ?? 0) - (hit[name] ?? 0));
    return Math.max(quantile(differences, 0.25), -quantile(differences, 0.75));
  });
  return Math.max(...separations);
}
