import { randomInt } from "node:crypto";
import { freshText } from "../../proto/support/filler-text.ts";
import { MODEL, STAMP_LEAD } from "./mock/settings.ts";
import { PUBLIC_PROMPT } from "./workload.ts";

/** A question and its answer, which is about what an agent adds with each request. */
const EXCHANGE_BYTES = 8192;
const TURN_BYTES = 2048;
const STAMP_LENGTH = 8;
const WORDS_IN_A_LINE = 14;
/** Lines end in these in turn: prose and code with things to escape, and text that is not ASCII. */
const LINE_ENDS = [
  ".",
  ' and said "not yet".',
  ", it’s 20 °C — café.",
  ":",
  '\n\tif (path === "C:\\\\logs") return;',
  ".\n",
  "; see the manual.",
  " 请看手册 🙂",
];

/** One request's body, and the places in it that a conversation fills with its own stamp. */
export interface Template {
  readonly bytes: Buffer;
  readonly stampOffsets: readonly number[];
}

/** The requests of one conversation, in order. */
export interface Script {
  readonly templates: readonly Template[];
  /** Every conversation is then the same. */
  readonly repeats?: boolean;
}

export interface Asking {
  readonly sizeKb: number;
  readonly isStreamed: boolean;
  readonly maxTokens: number;
}

/** A conversation of exactly `sizeKb`, sent in one request. */
export function singleRequest(asking: Asking): Script {
  return { templates: [templateOf(bodyOf(turnsFilling(asking), asking))] };
}

/** The same conversation, sent as it grows. */
export function growingRequests(asking: Asking): Script {
  const turns = turnsFilling(asking);
  const templates: Template[] = [];
  for (let count = turns.length; count > 0; count -= EXCHANGE_BYTES / TURN_BYTES) {
    templates.unshift(templateOf(bodyOf(turns.slice(0, count), asking)));
  }
  return { templates };
}

let nextStamp = randomInt(2 ** 31);

/** Makes one connection's bodies. Each costs a copy, since making new text would slow the run. */
export class Speaker {
  readonly #script: Script;
  readonly #room: Buffer;
  #bodies: Iterator<Buffer> | undefined;

  constructor(script: Script) {
    this.#script = script;
    this.#room = Buffer.alloc(script.templates.at(-1)?.bytes.length ?? 0);
  }

  /** Goes on from one conversation to the next. */
  nextBody(): Buffer {
    const next = this.#bodies?.next();
    if (next && !next.done) return next.value;
    this.#bodies = this.conversation();
    return this.nextBody();
  }

  /** No line of it has been sent before. Each body overwrites the last. */
  *conversation(): Generator<Buffer> {
    const { templates, repeats } = this.#script;
    const stamp = Buffer.from((repeats ? 0 : nextStamp++).toString(36).padStart(STAMP_LENGTH, "0"));
    const [front, back] = [stamp.readUInt32BE(0), stamp.readUInt32BE(4)];
    const view = new DataView(this.#room.buffer, this.#room.byteOffset);
    for (const { bytes, stampOffsets } of templates) {
      bytes.copy(this.#room);
      for (const offset of stampOffsets) {
        view.setUint32(offset, front);
        view.setUint32(offset + 4, back);
      }
      yield this.#room.subarray(0, bytes.length);
    }
  }
}

/** An odd number, so that the user has the last. */
function turnsFilling(asking: Asking): string[] {
  const sizeBytes = 1024 * asking.sizeKb;
  const exchangeCount = Math.max(0, Math.floor(sizeBytes / (2 * TURN_BYTES)) - 1);
  // The turn's own syntax takes some of its room.
  const history = Array.from({ length: 2 * exchangeCount }, () => textOf(TURN_BYTES - 32));
  return [...history, textOf(sizeBytes - bodyOf([...history, ""], asking).length)];
}

/** Stamped lines that take exactly this many bytes in JSON. */
function textOf(sizeBytes: number): string {
  let text = "";
  let spareBytes = sizeBytes;
  for (let index = 0; ; index++) {
    const start = `${STAMP_LEAD}${"0".repeat(STAMP_LENGTH)} ${freshText(WORDS_IN_A_LINE)}`;
    const line = `${start}${LINE_ENDS[index % LINE_ENDS.length]}\n`;
    const lineBytes = Buffer.byteLength(JSON.stringify(line)) - '""'.length;
    if (lineBytes > spareBytes) return text + freshText(spareBytes).slice(0, spareBytes);
    text += line;
    spareBytes -= lineBytes;
  }
}

function bodyOf(turns: readonly string[], { isStreamed, maxTokens }: Asking): Buffer {
  const messages = turns.map((content, index) => ({
    role: index % 2 === 0 ? "user" : "assistant",
    content,
  }));
  const body = {
    model: MODEL,
    messages: [{ role: "system", content: PUBLIC_PROMPT }, ...messages],
    max_tokens: maxTokens,
    stream: isStreamed,
    stream_options: isStreamed ? { include_usage: true } : undefined,
  };
  return Buffer.from(JSON.stringify(body));
}

function templateOf(bytes: Buffer): Template {
  const leads = bytes.toString("latin1").matchAll(new RegExp(STAMP_LEAD, "g"));
  return { bytes, stampOffsets: Array.from(leads, ({ index }) => index + STAMP_LEAD.length) };
}
