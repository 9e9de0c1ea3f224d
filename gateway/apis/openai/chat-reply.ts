import type {
  FinishEvent,
  GenerationEvent,
  RefusalEvent,
  TextEvent,
  TokenLogprob,
} from "../../core/events.ts";
import { CallAssembler, type WholeCall } from "../../core/tool-calls.ts";
import { BlockSequencer } from "../block-sequencer.ts";
import type { Filler } from "../obfuscation.ts";
import { type CallForm, callDelta, callFields, callFilling } from "./chat-calls.ts";
import {
  type Chunk,
  logprobsIn,
  OpenAiRenderer,
  REASON_BYTES,
  type ReplySettings,
  textIn,
} from "./reply.ts";

const NAMES = {
  idPrefix: "chatcmpl",
  chunkObject: "chat.completion.chunk",
  wholeObject: "chat.completion",
};

/** Holds one log probability for a token of 32 bytes, which chat also spells out as numbers. */
const LOGPROB_BYTES = 220;
const LOGPROB_FIELDS_BYTES = 48;

export class ChatRenderer extends OpenAiRenderer {
  #hasSentRole = false;
  /** OpenAI's stream helpers take a call for whole as soon as another begins. */
  readonly #calls = new BlockSequencer();
  readonly #form: CallForm;

  constructor(settings: ReplySettings, form: CallForm) {
    super(NAMES, settings);
    this.#form = form;
  }

  protected chunksOf(event: GenerationEvent, filler?: Filler): Chunk[] {
    const chunks = this.#hasSentRole ? [] : [chunk({ role: "assistant", content: "" })];
    this.#hasSentRole = true;
    if (event.kind === "reasoning") {
      const json = JSON.stringify(event.text);
      const delta = `{"reasoning_content":${json},"reasoning":${json}}`;
      chunks.push(tokenChunk(delta, filler?.forText(event.text, 1, 2)));
    } else if (event.kind === "refusal") {
      const line = lineOf(event);
      chunks.push(chunk({ content: line, refusal: line }, filler?.forText(line, 1, 2)));
    } else if (event.kind !== "text") {
      for (const step of this.#calls.push(event)) {
        const delta = callDelta(step, this.#form);
        if (delta) chunks.push(chunk(delta, filler && callFilling(step, delta, filler)));
      }
    } else if (event.text !== "" || event.logprobs) {
      chunks.push(this.#textChunk(event, filler));
    }
    if (event.kind === "finish") {
      const reason = this.#reasonOf(event);
      chunks.push(chunk({}, filler?.forValue(reason, REASON_BYTES), null, reason));
    }
    return chunks;
  }

  #textChunk(event: TextEvent, filler?: Filler): Chunk {
    const { logprobCount } = this.settings;
    const logprobs = logprobsBody(event.logprobs ?? []);
    let obfuscation = filler?.forText(event.text);
    if (filler && logprobCount > 0)
      obfuscation += filler.forValue(logprobs, LOGPROB_FIELDS_BYTES + logprobCount * LOGPROB_BYTES);
    if (logprobs) return chunk({ content: event.text }, obfuscation, logprobs);
    return tokenChunk(`{"content":${JSON.stringify(event.text)}}`, obfuscation);
  }

  protected wholeChoice(events: readonly GenerationEvent[], finish: FinishEvent): object {
    const calls = events.some(({ kind }) => kind === "toolCall") ? wholeCalls(events, finish) : [];
    let refusal = "";
    for (const event of events) if (event.kind === "refusal") refusal += lineOf(event);
    const content = textIn(events, "text") + refusal;
    const reasoning = textIn(events, "reasoning");
    const message = {
      role: "assistant",
      content: content === "" && calls.length > 0 ? null : content,
      refusal: refusal || null,
    };
    // Clients are split between the two names.
    if (reasoning) Object.assign(message, { reasoning_content: reasoning, reasoning });
    Object.assign(message, callFields(calls, this.#form));
    return {
      index: 0,
      message,
      logprobs: logprobsBody(logprobsIn(events)),
      finish_reason: this.#reasonOf(finish),
    };
  }

  #reasonOf({ reason }: FinishEvent): string {
    return reason === "tool_calls" && this.#form.isOlderForm ? "function_call" : reason;
  }
}

/** It goes in `content` too, since LangChain and some other clients drop `refusal`. */
function lineOf({ text }: RefusalEvent): string {
  return `\n${text}`;
}

function chunk(
  delta: object,
  obfuscation?: string,
  logprobs: object | null = null,
  finishReason: string | null = null,
): Chunk {
  const choice = { index: 0, delta, logprobs, finish_reason: finishReason };
  return { choice: JSON.stringify(choice), obfuscation };
}

/** Nearly all chunks are such, and serialising their fixed fields would cost more than the rest. */
function tokenChunk(deltaJson: string, obfuscation: string | undefined): Chunk {
  const choice = `{"index":0,"delta":${deltaJson},"logprobs":null,"finish_reason":null}`;
  return { choice, obfuscation };
}

function wholeCalls(events: readonly GenerationEvent[], finish: FinishEvent): WholeCall[] {
  const calls = new CallAssembler();
  for (const event of events) if (event.kind === "toolCall") calls.add(event);
  return calls.wholeAt(finish);
}

function logprobsBody(tokens: readonly TokenLogprob[]): object | null {
  if (tokens.length === 0) return null;
  return {
    content: tokens.map(({ top, ...chosen }) => ({ ...chosen, top_logprobs: top })),
    refusal: null,
  };
}
