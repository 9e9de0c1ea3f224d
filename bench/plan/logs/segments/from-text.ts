import { TRACE_BLOCK_CHARACTERS } from "../../../../proto/trace.ts";
import type { Part } from "../entry.ts";
import { chained, type Segments } from "./segments.ts";
import { opensMessage, type TokenRates } from "./token-rates.ts";

/** The template's text before a message. It is taken to be the same for every role. */
const TEMPLATE = 0;

export function fromText(
  parts: readonly Part[],
  rates: TokenRates,
  prefixCharacters = 0,
): Segments {
  const ids: number[] = [];
  const tokens: number[] = [];
  const append = (own: number, count: number): void => {
    ids.push(chained(ids.at(-1) ?? 0, own));
    tokens.push(count);
  };
  let promptSegments: number | undefined;
  let publicSegments = 0;
  let systemSegments = 0;
  let firstTurnEnd: number | undefined;
  let prefixLeft = prefixCharacters;
  for (const part of parts) {
    if (opensMessage(part)) {
      // The template's text after a registered prompt is public too.
      if (publicSegments > 0 && publicSegments === ids.length) publicSegments++;
      append(TEMPLATE, rates.perOpening);
    }
    if (part.kind === "reply") promptSegments = ids.length;
    const tokensBefore = (index: number): number =>
      Math.round(rates.perCharacter * Math.min(part.characters, index * TRACE_BLOCK_CHARACTERS));
    for (const [index, block] of part.blocks.entries())
      append(block, tokensBefore(index + 1) - tokensBefore(index));
    if (part.kind === "public" || prefixLeft >= Math.max(1, part.characters)) {
      publicSegments = ids.length;
    } else if (prefixLeft > 0) {
      const coveredBlocks = Math.floor(prefixLeft / TRACE_BLOCK_CHARACTERS);
      publicSegments = ids.length - part.blocks.length + coveredBlocks;
    }
    prefixLeft -= part.characters;
    if (part.kind === "system" && part === parts[0]) systemSegments = ids.length;
    // Tools are registered with the prompt that they follow.
    if (part.kind === "tools" && part === parts[1] && systemSegments > 0)
      systemSegments = ids.length;
    if (part.kind === "turn") firstTurnEnd ??= ids.at(-1);
  }
  return {
    ids,
    tokens,
    promptSegments: promptSegments ?? ids.length,
    publicSegments,
    systemSegments,
    conversation: String(parts.find(({ kind }) => kind === "turn")?.blocks[0]),
    standInUser: String(firstTurnEnd),
  };
}
