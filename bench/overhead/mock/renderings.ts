import { LRUCache } from "lru-cache";
import { tokensOf } from "./prompt.ts";

/** Holds the overhead benchmark's largest body, and its reply, for each of its users. */
const CAPACITY_BYTES = 128 * 1024 * 1024;
const MAX_ENTRIES = 1024;
/** Reaches past the public prompt to the marker, which is where two callers' bodies differ. */
const KEY_BYTES = 2048;

/** What the gateway adds to the body that it has had rendered. */
export const FIRST_ADDED_FIELD = ',"cache_salt":';

interface Rendering {
  readonly body: Buffer;
  readonly reply: Buffer;
  readonly tokenCount: number;
}

/** Answers vLLM's render route. Load repeats its bodies, so each is tokenised only once. */
export class Renderings {
  readonly #recent = new LRUCache<string, Rendering>({
    max: MAX_ENTRIES,
    maxSize: CAPACITY_BYTES,
    sizeCalculation: ({ body, reply }) => body.length + reply.length,
  });

  replyTo(body: Buffer): Buffer {
    const key = keyOf(body, body.length - 1);
    const known = this.#recent.get(key);
    if (known?.body.equals(body)) return known.reply;

    const tokens = tokensOf(JSON.parse(body.toString()));
    const reply = Buffer.from(JSON.stringify({ request_id: "chatcmpl-mock", token_ids: tokens }));
    this.#recent.set(key, { body, reply, tokenCount: tokens.length });
    return reply;
  }

  /** For a request to generate that was rendered. The gateway stops proving if the counts differ. */
  tokenCountOf(body: Buffer): number | undefined {
    if (this.#recent.size === 0) return undefined;
    return this.#recent.get(keyOf(body, body.lastIndexOf(FIRST_ADDED_FIELD)))?.tokenCount;
  }
}

/** Comparing a whole body costs far less than hashing it. */
function keyOf(body: Buffer, length: number): string {
  return `${length} ${body.toString("latin1", 0, Math.min(length, KEY_BYTES))}`;
}
