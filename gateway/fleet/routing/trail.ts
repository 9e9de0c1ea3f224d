import { crc32 } from "node:zlib";
import { isText, RawText, type Text, TextHolder } from "../../core/raw-text.ts";
import { type ChatInput, heldContentOf, type Message, type TextInput } from "../../core/request.ts";

/**
 * How long a first turn's start must be to count as a document, which is worth finding again. A
 * shorter one is taken for rules that many runs open with. Agents, which offer tools, have long rules.
 */
const DOCUMENT_CHARACTERS = { oneMessage: 1024, severalMessages: 4096, withTools: 65_536 };
/** Each cut in a document is this many times as far in as the one before. */
const CUT_GROWTH = 4;
/** Cuts are made in decoded text, so this bounds how much of a document is decoded. */
const MAX_CUT_CHARACTERS = 1_048_576;
/** An image's length and the end of its URL tell it from another well enough. */
const IMAGE_URL_CHARACTERS = 256;
/** Only a longer history's first and last turns are marked, which bounds the cost of tiny turns. */
const FIRST_TURNS = 64;
const LAST_TURNS = 64;

/** A point in a prompt, up to which another prompt may be the same. */
export interface Mark {
  /** Of all that comes before it, less the system text and tools. */
  readonly checksum: number;
  /** How many characters that is. */
  readonly end: number;
  /** Those before it that are not part of a registered prefix. */
  readonly characters: number;
  /** An assistant speaks next. Any other mark is a cut in a document. */
  readonly endsTurn: boolean;
}

/**
 * What routing reads of a prompt. Its checksums have no key, so they never leave the request. Two
 * prompts of one domain whose checksums collide are sent to the same replica, and nothing more.
 */
export interface Trail {
  /** In order. The last is the end of the prompt. */
  readonly marks: readonly Mark[];
  /** A checksum of the system text and the tools' names. */
  readonly preamble: number;
  /** The least that two prompts must share for it to count as a document. */
  readonly documentCharacters: number;
}

/**
 * `registered` is a start of `input` that is kept warm on every replica, so it leaves no marks. It is
 * hashed all the same, so that a conversation keeps its home when its prefix comes or goes.
 */
export function trailOf(input: ChatInput | TextInput, registered?: ChatInput | TextInput): Trail {
  const { system, firstTurn, history } = partsOf(input);
  const tools = input.kind === "chat" ? input.tools : [];

  let preamble = checksumWith(0, tools.map(({ name }) => name).join());
  for (const { texts } of system) preamble = texts.reduce(checksumWith, preamble);
  const plainShape = firstTurn.length > 1 ? "severalMessages" : "oneMessage";
  const documentCharacters = DOCUMENT_CHARACTERS[tools.length > 0 ? "withTools" : plainShape];

  const writer = new MarkWriter(registered ? charactersOf(registered) : 0);
  writer.addFirstTurn(firstTurn, documentCharacters);
  writer.addHistory(history);
  return { marks: writer.marks, preamble, documentCharacters };
}

interface Turn {
  readonly role: Message["role"];
  readonly texts: readonly Text[];
}

function partsOf(input: ChatInput | TextInput): Record<"system" | "firstTurn" | "history", Turn[]> {
  const messages: Turn[] =
    input.kind === "chat"
      ? input.messages.map((message) => ({ role: message.role, texts: textsOf(message) }))
      : [{ role: "user", texts: [TextHolder.rawIn(input) ?? input.text] }];
  const start = indexFrom(messages, 0, ({ role }) => role !== "system");
  const firstReply = indexFrom(messages, start + 1, ({ role }) => role === "assistant");
  return {
    system: messages.slice(0, start),
    firstTurn: messages.slice(start, firstReply),
    history: messages.slice(firstReply),
  };
}

/** As a `MarkWriter` counts them. */
function charactersOf(input: ChatInput | TextInput): number {
  const { firstTurn, history } = partsOf(input);
  return lengthOf([...linesOf(firstTurn), ...history.flatMap(({ texts }) => texts)]);
}

class MarkWriter {
  readonly marks: Mark[] = [];
  readonly #registeredCharacters: number;
  /** Of long texts as their caller spelled them, which is the same on every turn. */
  #checksum = 0;
  #characters = 0;

  constructor(registeredCharacters: number) {
    this.#registeredCharacters = registeredCharacters;
  }

  addFirstTurn(messages: readonly Turn[], firstCut: number): void {
    const texts = linesOf(messages);
    for (const text of texts) this.#add(text);

    const start = this.#registeredCharacters;
    const maxCut = Math.min(this.#characters - start, MAX_CUT_CHARACTERS);
    const ends: number[] = [];
    for (let cut = firstCut; cut <= maxCut; cut *= CUT_GROWTH) ends.push(start + cut);
    const document = startOf(texts, ends.at(-1) ?? 0);
    let checksum = 0;
    for (const [index, end] of ends.entries()) {
      checksum = checksumWith(checksum, document.slice(ends[index - 1], end));
      this.#mark(checksum, end, false);
    }
  }

  addHistory(messages: readonly Turn[]): void {
    const turnCount = messages.filter(({ role }) => role === "assistant").length;
    let turn = 0;
    for (const { role, texts } of messages) {
      if (role === "assistant") {
        const isMarked = turn < FIRST_TURNS || turn >= turnCount - LAST_TURNS;
        if (isMarked && this.#characters >= this.#registeredCharacters) {
          this.#mark(this.#checksum, this.#characters, true);
        }
        turn++;
      }
      for (const text of texts) this.#add(text);
    }
    this.#mark(this.#checksum, this.#characters, true);
  }

  #add(text: Text): void {
    this.#checksum = checksumWith(this.#checksum, text);
    this.#characters += text.length;
  }

  #mark(checksum: number, end: number, endsTurn: boolean): void {
    const characters = Math.max(0, end - this.#registeredCharacters);
    this.marks.push({ checksum, end, characters, endsTurn });
  }
}

function checksumWith(checksum: number, text: Text): number {
  if (text.length === 0) return checksum;
  return crc32(text instanceof RawText ? text.json : text, checksum);
}

/** Reasoning is left out, since clients drop that of earlier turns. */
function textsOf(message: Message): Text[] {
  const content = heldContentOf(message);
  const texts = isText(content)
    ? [content]
    : content.map((part) =>
        part.kind === "text" ? part.text : part.url.length + part.url.slice(-IMAGE_URL_CHARACTERS),
      );
  for (const call of message.toolCalls ?? []) {
    texts.push(call.name, TextHolder.rawIn(call) ?? call.arguments);
  }
  return texts;
}

function linesOf(messages: readonly Turn[]): Text[] {
  const lines: Text[] = [];
  for (const [index, { texts }] of messages.entries()) {
    if (index > 0) lines.push("\n");
    for (const text of texts) lines.push(text);
  }
  return lines;
}

function lengthOf(texts: readonly Text[]): number {
  return texts.reduce((sum, { length }) => sum + length, 0);
}

function startOf(texts: readonly Text[], length: number): string {
  let start = "";
  for (const text of texts) {
    const wanted = length - start.length;
    if (wanted <= 0) break;
    start += text instanceof RawText ? text.start(wanted) : text.slice(0, wanted);
  }
  return start;
}

function indexFrom(
  messages: readonly Turn[],
  start: number,
  matches: (message: Turn) => boolean,
): number {
  const found = messages.findIndex((message, index) => index >= start && matches(message));
  return found < 0 ? messages.length : found;
}
