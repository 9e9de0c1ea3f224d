import { type ChatInput, joinMessages, type Message, textOf } from "../core/request.ts";
import { openingOf, takePassages } from "./passages.ts";

const SENTENCES = new Intl.Segmenter("en", { granularity: "sentence" });
/** On each side of a cut. It is plenty to tell where a sentence ends. */
const CONTEXT_LENGTH = 64;

/**
 * Whether the first `length` characters end a line or a sentence. Anywhere else, a marker or a new
 * turn would change what the text says: `above $100.` is also how `above $100.50` starts.
 */
export function canCutAt(text: string, length: number): boolean {
  const rest = text.slice(length, length + CONTEXT_LENGTH);
  if (/^[ \t]*([\r\n]|$)/.test(rest)) return true;
  const before = text.slice(Math.max(0, length - CONTEXT_LENGTH), length);
  // Unicode's rules also end a sentence inside `a?id=5` and `a != b`.
  if (/[!-~]$/.test(before) && !/^[ \t]/.test(rest)) return false;
  const nextAt = before.length + rest.search(/[^ \t]/);
  return SENTENCES.segment(before + rest).containing(nextAt)?.index === nextAt;
}

/**
 * Moves all that follows a registered text in the system message to the start of the first user turn.
 * Templates that write tools after the system text then write them before anything private. The
 * prompt's registered passages go in front of that, from wherever in the system text they were.
 */
export function withTailInUserTurn(
  input: ChatInput,
  publicText: string,
  passageLists: readonly (readonly string[])[] = [],
): ChatInput {
  const [system, ...later] = input.messages;
  if (system === undefined || !canCutAt(textOf(system), publicText.length)) return input;
  const tail: Message = { role: "system", content: textOf(system).slice(publicText.length).trim() };
  const { found, rest } = takePassages([tail, ...later], passageLists);
  const [ownTail = tail, next, ...others] = rest;
  const content = openingOf([...found, textOf(ownTail)].filter((text) => text !== ""));
  const moved: Message[] = content === "" ? [] : [{ role: "user", content }];
  const turns =
    next?.role === "user" ? [joinMessages(next, [...moved, next])] : [...moved, next ?? []];
  return { ...input, messages: [{ ...system, content: publicText }, ...turns.flat(), ...others] };
}
