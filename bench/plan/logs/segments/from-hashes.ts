import type { Content } from "../entry.ts";
import { chained, type Segments } from "./segments.ts";

/** Some formats hash each block alone, so equal ids are a hit only after an equal prefix. */
export function fromHashes(
  { hashIds = [], chunkTokens, openingBlocks = 0 }: Content,
  blockTokens: number,
  publicBlocks: number | undefined,
): Segments {
  const ids: number[] = [];
  for (const own of hashIds) ids.push(chained(ids.at(-1) ?? 0, own));
  // The first block is often everyone's, so the next is the first that tells callers apart.
  const firstOwnBlock = String(hashIds[publicBlocks ?? 1]);
  return {
    ids,
    tokens: chunkTokens ?? ids.map(() => blockTokens),
    promptSegments: ids.length,
    publicSegments: Math.min(ids.length, publicBlocks ?? 0),
    systemSegments: publicBlocks === undefined ? openingBlocks : 0,
    conversation: firstOwnBlock,
    standInUser: firstOwnBlock,
  };
}
