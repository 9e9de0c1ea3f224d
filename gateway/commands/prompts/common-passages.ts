import { MAX_PASSAGES } from "../../../proto/config/public-prompts.ts";
import { type ChatInput, textOf } from "../../core/request.ts";
import { firstTurnLengthOf, takePassages } from "../../isolation/passages.ts";

/** A shorter one gains little, and may be common by chance, as today's date is. */
const MIN_LENGTH = 120;

/** A code block or an element, which is never taken apart. */
const ENCLOSED = /```[\s\S]*?```|<([a-z][\w -]{0,40})>[\s\S]*?<\/\1>/g;

/**
 * The passages that all samples have in their system text after `text`, or in the system messages
 * of their first turn. They keep their order, since one may overrule another.
 */
export function commonPassagesOf(samples: readonly ChatInput[], text: string): string[] {
  const [first = [], ...others] = samples.map(({ messages }) => messages);
  const candidates = first.slice(0, firstTurnLengthOf(first)).flatMap((message, index) => {
    if (message.role !== "system") return [];
    if (index > 0) return partsOf(textOf(message), startsNotice);
    return partsOf(textOf(message), startsSection).filter(
      (section) => textOf(message).indexOf(section) >= text.length,
    );
  });
  const long = [...new Set(candidates)].filter(({ length }) => length >= MIN_LENGTH);
  return others
    .reduce((common, messages) => [...takePassages(messages, [common]).found], long)
    .slice(0, MAX_PASSAGES);
}

/** Agents' opening system text is one document, whose paragraphs lean on their heading. */
function startsSection(before: string, after: string): boolean {
  return /^(# |<[a-z])/.test(after) || /<\/[\w -]+>$/.test(before);
}

/** Their later system messages are separate notices, though a list goes with what introduces it. */
function startsNotice(before: string, after: string): boolean {
  return !/(:|^#.*)$/.test(before) && !/^(\s|[-*] |\d+\. |```)/.test(after);
}

/** Splits a text at those blank lines where `startsPart` accepts the lines on each side. */
function partsOf(text: string, startsPart: (before: string, after: string) => boolean): string[] {
  const masked = text.replace(ENCLOSED, (enclosed) => enclosed.replaceAll("\n\n", "\n "));
  const starts = Array.from(masked.matchAll(/^(.+)\n\n+(?=(.+))/gm))
    .filter(([, before = "", after = ""]) => startsPart(before, after))
    .map(({ index, 0: passed }) => index + passed.length);
  return [0, ...starts].map((start, index) => text.slice(start, starts[index]).trim());
}
