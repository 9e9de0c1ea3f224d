import type {
  FinishEvent,
  GenerationEvent,
  RefusalEvent,
  TokenLogprob,
} from "../../core/events.ts";
import { CallAssembler } from "../../core/tool-calls.ts";
import { BlockSequencer, type BlockStep } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";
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

  constructor(model: string, streamsUsage: boolean) {
    super(NAMES, model, streamsUsage);
  }

  protected chunkChoices(event: GenerationEvent): object[] {
    const choices = this.#hasSentRole ? [] : [choice({ role: "assistant", content: "" })];
    this.#hasSentRole = true;
    if (event.kind === "reasoning") {
      choices.push(choice(reasoningFields(event.text)));
    } else if (event.kind === "refusal") {
      choices.push(choice({ content: lineOf(event), refusal: lineOf(event) }));
    } else if (event.kind !== "text") {
      choices.push(...this.#calls.push(event).flatMap(callChoices));
    } else if (event.text !== "" || event.logprobs) {
      choices.push(choice({ content: event.text }, logprobsBody(logprobsIn([event]))));
    }
    if (event.kind === "finish") choices.push(choice({}, null, event.reason));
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
      tool_calls: calls.length > 0 ? calls : undefined,
    };
    return {
      index: 0,
      message,
      logprobs: logprobsBody(logprobsIn(events)),
      finish_reason: finish.reason,
    };
  }
}

/** It goes in `content` too, since LangChain and some other clients drop `refusal`. */
function lineOf({ text }: RefusalEvent): string {
  return `\n${text}`;
}

function callChoices(step: BlockStep): object[] {
  const { block, index } = step;
  if (block.kind !== "toolCall" || step.kind === "close") return [];
  if (step.kind === "delta") {
    return [choice({ tool_calls: [{ index, function: { arguments: step.text } }] })];
  }
  const id = block.callId ?? freshId("call_");
  const call = { index, id, type: "function", function: { name: block.name, arguments: "" } };
  return [choice({ tool_calls: [call] })];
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

function wholeCalls(events: readonly GenerationEvent[], finish: FinishEvent): object[] {
  const calls = new CallAssembler();
  for (const event of events) if (event.kind === "toolCall") calls.add(event);
  return calls.wholeAt(finish).map(({ id = freshId("call_"), ...call }) => ({
    id,
    type: "function",
    function: call,
  }));
}

function logprobsBody(tokens: readonly TokenLogprob[]): object | null {
  if (tokens.length === 0) return null;
  return {
    content: tokens.map(({ top, ...chosen }) => ({ ...chosen, top_logprobs: top })),
    refusal: null,
  };
}
