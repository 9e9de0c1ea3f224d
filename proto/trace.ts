import { z } from "zod";

export const TRACE_VERSION = 1;

/** Text is hashed in blocks of this many characters, counted from the start of each part. */
export const TRACE_BLOCK_CHARACTERS = 256;

const count = z.int().nonnegative();

const partSchema = z
  .object({
    /**
     * `system` and `turn` open a message. `public` opens one with a registered prompt, and `more`
     * continues the message before it. `reply` is the model's output, which a later turn may repeat.
     */
    kind: z.enum(["system", "public", "turn", "more", "reply"]),
    characters: count.max(2 ** 27),
    /** A keyed hash for each block, which covers all the text before it too. */
    blocks: z.array(z.uint32()),
  })
  .refine(
    ({ characters, blocks }) => blocks.length === Math.ceil(characters / TRACE_BLOCK_CHARACTERS),
    "its blocks do not fit its length",
  );

/** One line of a trace: one completed request, with no text. Names are keyed hashes. */
export const traceRecordSchema = z.object({
  version: z.literal(TRACE_VERSION),
  /** When it arrived, since 1970. */
  atMs: z.number(),
  model: z.string(),
  tenant: z.string(),
  /** With any end users that the request named. */
  user: z.string().optional(),
  /** The key's session, and the one that the caller named, which narrows under every design. */
  session: z.string().optional(),
  namedSession: z.string().optional(),
  /** The role and the caller's salt, which split a domain under every design. */
  split: z.string().optional(),
  /** The public prompt that matched, and its audience. */
  partition: z.string().optional(),
  /** The longest prefix that matched: who may read it, and how much of the parts it covers. */
  prefix: z.object({ audience: z.string(), characters: count }).optional(),
  promptTokens: count.max(2 ** 27),
  outputTokens: count,
  parts: z.array(partSchema),
});

export type TraceRecord = z.output<typeof traceRecordSchema>;
export type TracePart = z.output<typeof partSchema>;
