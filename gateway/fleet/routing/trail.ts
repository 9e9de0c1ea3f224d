import { createHash, type Hash } from "node:crypto";
import { type ChatInput, type Message, type TextInput, textOf } from "../../core/request.ts";

/**
 * How long a first turn's start must be to count as a document, which is worth finding again. A
 * shorter one is taken for rules that many runs open with. Agents, which offer tools, have long rules.
 */
const DOCUMENT_CHARACTERS = { oneMessage: 1024, severalMessages: 4096, withTools: 65_536 };
/** Each cut in a document is this many times as far in as the one before. */
const CUT_GROWTH = 4;
/** An image's length and the end of its URL tell it from another well enough. */
const IMAGE_URL_CHARACTERS = 256;
/** Only a longer history's first and last turns are marked, which bounds the cost of tiny turns. */
const FIRST_TURNS = 64;
const LAST_TURNS = 64;

/** A point in a prompt, up to which another prompt may be the same. */
export interface Mark {
  /** Of all that comes before it, less the system text and tools. */
  readonly digest: string;
  /** Those before it that are not part of a registered prefix. */
  readonly characters: number;
  /** An assistant speaks next. Any other mark is a cut in a document. */
  readonly endsTurn: boolean;
}

/** What routing reads of a prompt. Its digests have no key, so they never leave the request. */
export interface Trail {
  /** In order. The last is the end of the prompt. */
  readonly marks: readonly Mark[];
  /** A digest of the system text and the tools' names. */
  readonly preamble: string;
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

  const preamble = createHash("sha256").update(tools.map(({ name }) => name).join());
  for (const message of system) preamble.update(textOf(message));
  const plainShape = firstTurn.length > 1 ? "severalMessages" : "oneMessage";
  const documentCharacters = DOCUMENT_CHARACTERS[tools.length > 0 ? "withTools" : plainShape];

  const writer = new MarkWriter(registered ? charactersOf(registered) : 0);
  writer.addFirstTurn(firstTurn, documentCharacters);
  writer.addHistory(history);
  return { marks: writer.marks, preamble: preamble.digest("base64"), documentCharacters };
}

function partsOf(
  input: ChatInput | TextInput,
): Record<"system" | "firstTurn" | "history", Message[]> {
  const messages: readonly Message[] =
    input.kind === "chat" ? input.messages : [{ role: "user", content: input.text }];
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
  const lineBreaks = Math.max(0, firstTurn.length - 1);
  return [...firstTurn, ...history].reduce((sum, each) => sum + contentOf(each).length, lineBreaks);
}

class MarkWriter {
  readonly marks: Mark[] = [];
  readonly #hash: Hash = createHash("sha256");
  readonly #registeredCharacters: number;
  #characters = 0;

  constructor(registeredCharacters: number) {
    this.#registeredCharacters = registeredCharacters;
  }

  addFirstTurn(messages: readonly Message[], firstCut: number): void {
    const text = messages.map(contentOf).join("\n");
    const start = this.#registeredCharacters;
    for (let cut = firstCut; start + cut <= text.length; cut *= CUT_GROWTH) {
      this.#add(text.slice(this.#characters, start + cut));
      this.#mark(false);
    }
    this.#add(text.slice(this.#characters));
  }

  addHistory(messages: readonly Message[]): void {
    const turnCount = messages.filter(({ role }) => role === "assistant").length;
    let turn = 0;
    for (const message of messages) {
      if (message.role === "assistant") {
        const isMarked = turn < FIRST_TURNS || turn >= turnCount - LAST_TURNS;
        if (isMarked && this.#characters >= this.#registeredCharacters) this.#mark(true);
        turn++;
      }
      this.#add(contentOf(message));
    }
    this.#mark(true);
  }

  #add(text: string): void {
    this.#hash.update(text);
    this.#characters += text.length;
  }

  #mark(endsTurn: boolean): void {
    const digest = this.#hash.copy().digest("base64");
    const characters = Math.max(0, this.#characters - this.#registeredCharacters);
    this.marks.push({ digest, characters, endsTurn });
  }
}

/** Reasoning is left out, since clients drop that of earlier turns. */
function contentOf({ content, toolCalls = [] }: Message): string {
  let text = typeof content === "string" ? content : "";
  for (const part of typeof content === "string" ? [] : content) {
    text +=
      part.kind === "text" ? part.text : part.url.length + part.url.slice(-IMAGE_URL_CHARACTERS);
  }
  for (const call of toolCalls) text += call.name + call.arguments;
  return text;
}

function indexFrom(
  messages: readonly Message[],
  start: number,
  matches: (message: Message) => boolean,
): number {
  const found = messages.findIndex((message, index) => index >= start && matches(message));
  return found < 0 ? messages.length : found;
}
