import type {
  FinishEvent,
  GenerationEvent,
  RefusalEvent,
  TokenLogprob,
} from "../../core/events.ts";
import { CallAssembler, type WholeCall } from "../../core/tool-calls.ts";
import { BlockSequencer } from "../block-sequencer.ts";
import { type CallForm, callDelta, callFields } from "./chat-calls.ts";
import { logprobsIn, OpenAiRenderer, textIn } from "./reply.ts";

const NAMES = {
  idPrefix: "chatcmpl",
  chunkObject: "chat.completion.chunk",
  wholeObject: "chat.completion",
};

export class ChatRenderer extends OpenAiRenderer {
  #hasSentRole = false;
  /** OpenAI's stream helpers take a call for whole as soon as another begins. */
  readonly #calls = new BlockSequencer();
  readonly #form: CallForm;

  constructor(model: string, streamsUsage: boolean, form: CallForm) {
    super(NAMES, model, streamsUsage);
    this.#form = form;
  }

  protected chunkChoices(event: GenerationEvent): object[] {
    const choices = this.#hasSentRole ? [] : [choice({ role: "assistant", content: "" })];
    this.#hasSentRole = true;
    if (event.kind === "reasoning") {
      choices.push(choice(reasoningFields(event.text)));
    } else if (event.kind === "refusal") {
      choices.push(choice({ content: lineOf(event), refusal: lineOf(event) }));
    } else if (event.kind !== "text") {
      const deltas = this.#calls.push(event).flatMap((step) => callDelta(step, this.#form) ?? []);
      choices.push(...deltas.map((delta) => choice(delta)));
    } else if (event.text !== "" || event.logprobs) {
      choices.push(choice({ content: event.text }, logprobsBody(logprobsIn([event]))));
    }
    if (event.kind === "finish") choices.push(choice({}, null, this.#reasonOf(event)));
    return choices;
  }

  protected wholeChoice(events: readonly GenerationEvent[], finish: FinishEvent): object {
    const calls = wholeCalls(events, finish);
    const refusal = events.map((event) => (event.kind === "refusal" ? lineOf(event) : "")).join("");
    const content = textIn(events, "text") + refusal;
    const message = {
      role: "assistant",
      content: content === "" && calls.length > 0 ? null : content,
      refusal: refusal || null,
      ...reasoningFields(textIn(events, "reasoning") || undefined),
      ...callFields(calls, this.#form),
    };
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

function choice(
  delta: object,
  logprobs: object | null = null,
  finishReason: string | null = null,
): object {
  return { index: 0, delta, logprobs, finish_reason: finishReason };
}

/** Clients are split between the two names. */
function reasoningFields(text: string | undefined): object {
  return { reasoning_content: text, reasoning: text };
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
