// Tokenising text that is new on every request would cost the mock more than any target spends.
// A stamped body is tokenised as far as its first stamp, and has a token for every four bytes.
import { LRUCache } from "lru-cache";
import { tokensOf } from "./prompt.ts";
import { FIRST_ADDED_FIELD } from "./renderings.ts";
import { STAMP_LEAD } from "./settings.ts";

const BYTES_PER_TOKEN = 4;
/** Holds the public prompt and the marker at one end, and the gateway's fields at the other. */
const END_BYTES = 2048;
const FILLER_ID = ",104729";

const openings = new LRUCache<string, { readonly json: string; readonly tokenCount: number }>({
  max: 1024,
  memoMethod(start) {
    const tokens = tokensOf(JSON.parse(`${start}"}]}`));
    const json = `{"request_id":"chatcmpl-mock","token_ids":[${tokens.join()}`;
    return { json, tokenCount: tokens.length };
  },
});
let filler = Buffer.alloc(0);

/** The same for a body that is rendered, and for that body with the fields for generating. */
export function stampedTokenCountOf(body: Buffer): number | undefined {
  if (!body.subarray(0, END_BYTES).includes(STAMP_LEAD)) return undefined;
  const end = body.subarray(-END_BYTES);
  const addedAt = end.lastIndexOf(FIRST_ADDED_FIELD);
  const addedBytes = addedAt < 0 ? "}".length : end.length - addedAt;
  return Math.floor((body.length - addedBytes) / BYTES_PER_TOKEN);
}

/** The pieces of the render route's reply, if the body is stamped. */
export function stampedRenderingOf(body: Buffer): (string | Buffer)[] | undefined {
  const tokenCount = stampedTokenCountOf(body);
  if (tokenCount === undefined) return undefined;
  const opening = openings.memo(body.toString("utf8", 0, body.indexOf(STAMP_LEAD)));
  const fillerBytes = (tokenCount - opening.tokenCount) * FILLER_ID.length;
  if (filler.length < fillerBytes) filler = Buffer.alloc(fillerBytes, FILLER_ID);
  return [opening.json, filler.subarray(0, fillerBytes), "]}"];
}
