import type { TracePart } from "../../../proto/trace.ts";

/** A message or a piece of one, as a length and hashes. */
export interface Part extends Omit<TracePart, "kind"> {
  readonly kind: TracePart["kind"] | "tools";
}

/** What a row shows of its prompt, beyond the length. It is never the text itself. */
export interface Content {
  /** One for each block of tokens, or for each chunk. */
  readonly hashIds?: readonly number[];
  /** How many of those are known to be tools and a system prompt. */
  readonly openingBlocks?: number;
  readonly chunkTokens?: readonly number[];
  readonly parts?: readonly Part[];
  /** How much of those a registered prefix covered. */
  readonly prefixCharacters?: number;
}

/** One request as its row gives it, whatever the format. */
export interface Entry extends Content {
  readonly line: number;
  /** Its place among a folder's files. */
  readonly fileIndex?: number;
  readonly model?: string;
  readonly tenant?: string;
  readonly user?: string;
  readonly session?: string;
  readonly namedSession?: string;
  /** Splits a domain under every design. */
  readonly split?: string;
  readonly partition?: string;
  /** Where a format links each turn to the one before, in place of naming their session. */
  readonly turn?: { readonly id: string; readonly parent?: string };
  readonly promptTokens?: number;
  readonly outputTokens?: number;
  /** The logger left out the middle of a long message. */
  readonly isShortened?: boolean;
}
