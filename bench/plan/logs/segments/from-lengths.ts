import { LRUCache } from "lru-cache";
import { chained, type Segments } from "./segments.ts";

const MAX_SESSIONS = 100_000;
const MAX_KEPT_SEGMENTS = 2_000_000;
/** What a longer session adds is always computed. */
const MAX_SESSION_SEGMENTS = 1000;
/** Unlike the start of any prompt whose hashes or text are known. */
const ROOT = 1;

interface Turn {
  readonly segments: Segments;
  readonly promptTokens: number;
}

/**
 * Makes up prompts for requests of which only the lengths are known. All open with the same public
 * tokens. One that is longer than the last of its session repeats it, and its reply if that fits.
 */
export class AssumedPrompts {
  readonly #publicTokens: number;
  readonly #lastTurns = new LRUCache<string, Turn>({
    max: MAX_SESSIONS,
    maxSize: MAX_KEPT_SEGMENTS,
    sizeCalculation: ({ segments }) => 1 + segments.ids.length,
  });
  #segmentCount = 0;

  constructor(publicTokens: number) {
    this.#publicTokens = publicTokens;
  }

  /** Takes requests in time order. */
  next(promptTokens: number, outputTokens: number, session: string | undefined): Segments {
    const last = session === undefined ? undefined : this.#lastTurns.get(session);
    const earlier = last && promptTokens > last.promptTokens ? last.segments : undefined;
    const ids: number[] = [];
    const tokens: number[] = [];
    let leftTokens = promptTokens;
    const append = (id: number, count: number): void => {
      if (count === 0 || ids.length === MAX_SESSION_SEGMENTS) return;
      ids.push(id);
      tokens.push(count);
      leftTokens -= count;
    };

    // A prompt that is too short to hold the public tokens is some other text.
    if (promptTokens >= this.#publicTokens) append(chained(ROOT, 0), this.#publicTokens);
    const publicSegments = ids.length;
    if (earlier?.publicSegments === publicSegments) {
      for (let index = publicSegments; index < earlier.ids.length; index++) {
        const count = earlier.tokens[index] ?? 0;
        if (count <= leftTokens) append(earlier.ids[index] ?? 0, count);
      }
    }
    append(this.#newId(), leftTokens);
    const promptSegments = ids.length;
    append(this.#newId(), outputTokens);

    const conversation = session ?? String(this.#segmentCount);
    const segments = {
      ids,
      tokens,
      promptSegments,
      publicSegments,
      systemSegments: 0,
      conversation,
      standInUser: conversation,
    };
    if (session !== undefined) this.#lastTurns.set(session, { segments, promptTokens });
    return segments;
  }

  #newId(): number {
    return chained(ROOT, ++this.#segmentCount);
  }
}
