import { LRUCache } from "lru-cache";
import { tokensOf } from "./prompt.ts";

/** Holds the overhead benchmark's largest body, and its reply, for each of its users. */
const CAPACITY_BYTES = 128 * 1024 * 1024;
const MAX_ENTRIES = 1024;
/** Reaches past the public prompt to the marker, which is where two callers' bodies differ. */
const KEY_BYTES = 2048;

/** Answers vLLM's render route. Load repeats its bodies, so each is tokenised only once. */
export class Renderings {
  readonly #recent = new LRUCache<string, { readonly body: Buffer; readonly reply: Buffer }>({
    max: MAX_ENTRIES,
    maxSize: CAPACITY_BYTES,
    sizeCalculation: ({ body, reply }) => body.length + reply.length,
  });

  replyTo(body: Buffer): Buffer {
    // Comparing a whole body costs far less than hashing it.
    const key = `${body.length} ${body.toString("latin1", 0, KEY_BYTES)}`;
    const known = this.#recent.get(key);
    if (known?.body.equals(body)) return known.reply;

    const tokens = tokensOf(JSON.parse(body.toString()));
    const reply = Buffer.from(JSON.stringify({ request_id: "chatcmpl-mock", token_ids: tokens }));
    this.#recent.set(key, { body, reply });
    return reply;
  }
}
