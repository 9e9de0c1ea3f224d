import type { FinishEvent, GenerationEvent } from "../../events.ts";
import { OpenAiRenderer, textIn } from "./reply.ts";

const NAMES = {
  idPrefix: "chatcmpl",
  chunkObject: "chat.completion.chunk",
  wholeObject: "chat.completion",
};

export class ChatRenderer extends OpenAiRenderer {
  #hasSentRole = false;

  constructor(model: string, streamsUsage: boolean) {
    super(NAMES, model, streamsUsage);
  }

  protected chunkChoices(event: GenerationEvent): object[] {
    const choices = this.#hasSentRole ? [] : [choice({ role: "assistant", content: "" })];
    this.#hasSentRole = true;
    if (event.kind === "finish") choices.push(choice({}, event.reason));
    else if (event.text !== "") choices.push(choice({ content: event.text }));
    return choices;
  }

  protected wholeChoice(events: readonly GenerationEvent[], finish: FinishEvent): object {
    const message = { role: "assistant", content: textIn(events), refusal: null };
    return { index: 0, message, logprobs: null, finish_reason: finish.reason };
  }
}

function choice(delta: object, finishReason: string | null = null): object {
  return { index: 0, delta, logprobs: null, finish_reason: finishReason };
}
