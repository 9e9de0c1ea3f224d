import type { GrammarMatcher } from "@mlc-ai/web-xgrammar";
import { allows, forbid, type TokenMask } from "./token-mask.ts";

/** In characters. */
export interface LengthBounds {
  readonly min: number;
  readonly max: number;
}

/** Where a reply has got to, as far as its strings go. */
interface Position {
  state: "outside" | "inside" | "escaped";
  characters: number;
  hexDigitsLeft: number;
}

const UNBOUNDED: LengthBounds = { min: 0, max: Number.POSITIVE_INFINITY };
const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const LETTER_U = 0x75;

/** Text that the grammar accepts only inside a string with the bounds `index`. No token has it. */
export const lengthMarker = (index: number): string => `\u0001${index};`;

/**
 * Enforces minLength and maxLength beside the grammar. In the grammar, each permitted length is a
 * state that is compiled against the whole vocabulary, and one string costs seconds. So the grammar
 * leaves such strings unbounded, and characters are counted here. To learn which bounds a string has,
 * we offer the matcher each `lengthMarker` as the string opens, and see which it accepts.
 */
export class StringLengths {
  readonly #matcher: GrammarMatcher;
  readonly #lengths: readonly LengthBounds[];
  readonly #tokenBytes: readonly string[];
  readonly #position: Position = { state: "outside", characters: 0, hexDigitsLeft: 0 };
  #bounds = UNBOUNDED;

  constructor(
    matcher: GrammarMatcher,
    lengths: readonly LengthBounds[],
    tokenBytes: readonly string[],
  ) {
    this.#matcher = matcher;
    this.#lengths = lengths;
    this.#tokenBytes = tokenBytes;
  }

  /** Only after the matcher has accepted the token. */
  accept(token: number): void {
    const bytes = this.#tokenBytes[token] ?? "";
    for (let index = 0; index < bytes.length; index++)
      move(this.#position, bytes.charCodeAt(index));
    const { state, characters } = this.#position;
    if (state === "inside" && characters === 0) this.#bounds = this.#boundsOfNewString();
  }

  narrow(mask: TokenMask): void {
    for (let token = 0; token < this.#tokenBytes.length; token++) {
      if (allows(mask, token) && !this.#fits(this.#tokenBytes[token] ?? "")) forbid(mask, token);
    }
  }

  #fits(bytes: string): boolean {
    const position = { ...this.#position };
    for (let index = 0; index < bytes.length; index++) {
      const wasOutside = position.state === "outside";
      move(position, bytes.charCodeAt(index));
      if (wasOutside) {
        // A string's bounds are not known until it has opened, so a token must end there.
        if (position.state === "inside") return index === bytes.length - 1;
      } else if (position.characters > this.#bounds.max) return false;
      else if (position.state === "outside" && position.characters < this.#bounds.min) return false;
    }
    return true;
  }

  /** Within a union several bounds may apply, and a string that meets them all suits any branch. */
  #boundsOfNewString(): LengthBounds {
    const live = this.#lengths.filter((_, index) => this.#takesMarker(index));
    const min = Math.max(0, ...live.map((bounds) => bounds.min));
    const max = Math.min(...live.map((bounds) => bounds.max));
    const [first] = live;
    if (first === undefined || min <= max) return { min, max };
    // No length suits them all. Leaving a marker in the matcher ends the other branches.
    this.#matcher._acceptString(lengthMarker(this.#lengths.indexOf(first)));
    return first;
  }

  #takesMarker(index: number): boolean {
    const isTaken = this.#matcher._acceptString(lengthMarker(index));
    if (isTaken) this.#matcher.rollBack(1);
    return isTaken;
  }
}

function move(position: Position, byte: number): void {
  if (position.state === "outside") {
    if (byte !== QUOTE) return;
    position.state = "inside";
    position.characters = 0;
  } else if (position.state === "escaped") {
    position.state = "inside";
    if (byte === LETTER_U) position.hexDigitsLeft = 4;
  } else if (position.hexDigitsLeft > 0) position.hexDigitsLeft--;
  else if (byte === QUOTE) position.state = "outside";
  else {
    const continuesCharacter = (byte & 0xc0) === 0x80;
    if (!continuesCharacter) position.characters++;
    if (byte === BACKSLASH) position.state = "escaped";
  }
}
