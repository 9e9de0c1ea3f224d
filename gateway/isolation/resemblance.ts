import { PrefixIndex } from "./prefix-index.ts";

/** The registered text that a system text most resembles, white space apart. */
export interface Resemblance<Prompt> {
  readonly prompt: Prompt;
  /** How many of the system text's characters come before the likeness begins. */
  readonly start: number;
  /** How far they agree, and whether that is the whole of the registered text. */
  readonly commonLength: number;
  readonly isWhole: boolean;
}

/** A registered text is looked for at the start of this many of a system text's lines. */
const MAX_LINES = 8;
/** Longer than any agent's system text. It bounds the work on one that a caller has padded. */
export const MAX_COMPARED_LENGTH = 128 * 1024;
/** Only this much is compared until one prompt has been chosen. */
const OPENING_LENGTH = 512;

/** Finds the prompt that a system text was meant to match. It never makes anything shared. */
export class ResemblanceIndex<Prompt extends { readonly text: string }> {
  readonly #index: PrefixIndex<{ readonly prompt: Prompt; readonly text: string }>;

  constructor(prompts: Iterable<Prompt>) {
    const entries = Array.from(prompts, (prompt) => ({ prompt, text: squeezed(prompt.text) }));
    this.#index = new PrefixIndex(new Map(entries.map((entry) => [entry.text, entry])));
  }

  closestTo(systemText: string): Resemblance<Prompt> | undefined {
    const text = systemText.slice(0, MAX_COMPARED_LENGTH);
    let best = { start: 0, commonLength: -1 };
    for (const start of lineStartsOf(text)) {
      const opening = squeezed(text.slice(start, start + OPENING_LENGTH));
      const commonLength = this.#index.closestTo(opening)?.commonLength ?? -1;
      if (commonLength > best.commonLength) best = { start, commonLength };
    }
    const length = best.commonLength < OPENING_LENGTH / 8 ? OPENING_LENGTH : text.length;
    const closest = this.#index.closestTo(squeezed(text.slice(best.start, best.start + length)));
    if (closest === undefined) return undefined;
    const { value, commonLength } = closest;
    const isWhole = commonLength === value.text.length;
    return { prompt: value.prompt, start: best.start, commonLength, isWhole };
  }
}

/** The first is 0, even if blank lines come before the first text. */
function lineStartsOf(text: string): number[] {
  const starts = [0];
  let end = text.indexOf("\n", text.length - text.trimStart().length);
  while (end >= 0 && starts.length < MAX_LINES) {
    starts.push(end + 1);
    end = text.indexOf("\n", end + 1);
  }
  return starts;
}

function squeezed(text: string): string {
  return text.replace(/\s+/g, "");
}
