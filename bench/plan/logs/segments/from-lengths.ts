import { crc32 } from "node:zlib";
import { LRUCache } from "lru-cache";
import type { Entry } from "../entry.ts";
import type { Guess } from "../length-evidence.ts";
import { chained, type Segments } from "./segments.ts";

const MAX_CALLERS = 100_000;
const MAX_KEPT_SEGMENTS = 2_000_000;
/** What a longer session adds is always computed. */
const MAX_SESSION_SEGMENTS = 1000;
/** How many conversations a request may be the next turn of, where no session is named. */
const MAX_OPEN_TURNS = 64;
const MAX_PAUSE_MS = 30 * 60_000;
/** Less than these is no stronger a sign that one request follows another. */
const USUAL_NEW_TOKENS = 50;
const USUAL_PAUSE_MS = 10_000;
/** Unlike the start of any prompt whose hashes or text are known. */
const OPENING_ROOT = 1;
const OWN_ROOT = 2;

interface Turn {
  readonly segments: Segments;
  readonly atMs: number;
  readonly promptTokens: number;
  readonly endTokens: number;
}

/**
 * Makes up prompts for requests of which only the lengths are known. One that is longer than an
 * earlier turn of its caller's may repeat it, and its reply if that fits.
 */
export class AssumedPrompts {
  readonly #guess: Guess;
  /** Newest first. */
  readonly #openTurns = new LRUCache<string, Turn[]>({
    max: MAX_CALLERS,
    maxSize: MAX_KEPT_SEGMENTS,
    sizeCalculation: (turns) => turns.reduce((sum, { segments }) => sum + segments.ids.length, 1),
  });
  #segmentCount = 0;
  #repeatCredit = 0;

  constructor(guess: Guess) {
    this.#guess = guess;
  }

  /** Takes requests in time order. */
  next(entry: Entry, session: string | undefined, atMs: number): Segments {
    const { tenant = "", user, promptTokens = 0, outputTokens = 0 } = entry;
    const { inSessions, elsewhere } = this.#guess.repeatShare;
    const share = session === undefined ? elsewhere : inSessions;
    const caller = JSON.stringify([tenant, user, session]);
    const open = this.#openTurns.get(caller) ?? [];
    const last =
      session === undefined
        ? closestIn(open, promptTokens, atMs)
        : open.find((turn) => promptTokens > turn.promptTokens);

    const opening = this.#openingOf(tenant, promptTokens);
    // A prompt that was too short to hold the opening was some other text.
    const fits = last && (last.segments.publicSegments > 0 || opening.ids.length === 0);
    const earlier = fits && this.#takeRepeat(share) ? last.segments : undefined;
    const start = earlier ?? opening;
    const conversation = session ?? earlier?.conversation ?? String(++this.#segmentCount);
    const segments = {
      ...this.#extended(start, promptTokens, outputTokens),
      publicSegments: start.publicSegments,
      systemSegments: 0,
      conversation,
      standInUser: conversation,
    };
    if (share === 0) return segments;
    const turn = { segments, atMs, promptTokens, endTokens: promptTokens + outputTokens };
    // A turn stays open, since the request that was taken to follow it may not have.
    const others = session === undefined ? open : [];
    this.#openTurns.set(caller, [turn, ...others].slice(0, MAX_OPEN_TURNS));
    return segments;
  }

  /** Says yes in this share of calls, evenly spread, so that a plan is the same each time. */
  #takeRepeat(share: number): boolean {
    this.#repeatCredit += share;
    if (this.#repeatCredit < 1) return false;
    this.#repeatCredit--;
    return true;
  }

  #openingOf(
    tenant: string,
    promptTokens: number,
  ): Pick<Segments, "ids" | "tokens" | "publicSegments"> {
    const ends = this.#guess.openingOf(tenant).filter((end) => end <= promptTokens);
    const text = chained(OPENING_ROOT, this.#guess.isOpeningPerTenant ? crc32(tenant) : 0);
    return {
      ids: ends.map((_, index) => chained(text, index)),
      tokens: ends.map((end, index) => end - (ends[index - 1] ?? 0)),
      publicSegments: ends.length,
    };
  }

  #extended(
    start: Pick<Segments, "ids" | "tokens">,
    promptTokens: number,
    outputTokens: number,
  ): Pick<Segments, "ids" | "tokens" | "promptSegments"> {
    const ids: number[] = [];
    const tokens: number[] = [];
    let leftTokens = promptTokens;
    const append = (id: number, count: number): void => {
      ids.push(id);
      tokens.push(count);
      leftTokens -= count;
    };
    const appendNew = (count: number): void => {
      if (count > 0 && ids.length < MAX_SESSION_SEGMENTS)
        append(chained(OWN_ROOT, ++this.#segmentCount), count);
    };
    for (const [index, id] of start.ids.entries()) {
      const count = start.tokens[index] ?? 0;
      if (count <= leftTokens) append(id, count);
    }
    appendNew(leftTokens);
    const promptSegments = ids.length;
    appendNew(outputTokens);
    return { ids, tokens, promptSegments };
  }
}

/** The turn that this prompt follows soonest and adds least to, with both weighed alike. */
function closestIn(open: readonly Turn[], promptTokens: number, atMs: number): Turn | undefined {
  const gapOf = (turn: Turn): number =>
    (promptTokens - turn.endTokens + USUAL_NEW_TOKENS) * (atMs - turn.atMs + USUAL_PAUSE_MS);
  return open
    .filter((turn) => turn.endTokens < promptTokens && atMs - turn.atMs <= MAX_PAUSE_MS)
    .sort((left, right) => gapOf(left) - gapOf(right))[0];
}
