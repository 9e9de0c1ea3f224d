import type { FinishEvent, GenerationEvent } from "../../events.ts";
import { OpenAiRenderer, textIn } from "./reply.ts";

const NAMES = { idPrefix: "cmpl", chunkObject: "text_completion", wholeObject: "text_completion" };

export class CompletionRenderer extends OpenAiRenderer {
  constructor(model: string, streamsUsage: boolean) {
    super(NAMES, model, streamsUsage);
  }

  protected chunkChoices(event: GenerationEvent): object[] {
    return [choice([event], event.kind === "finish" ? event.reason : null)];
  }

  protected wholeChoice(events: readonly GenerationEvent[], finish: FinishEvent): object {
    return choice(events, finish.reason);
  }
}

function choice(events: readonly GenerationEvent[], finishReason: string | null): object {
  return { index: 0, text: textIn(events), logprobs: null, finish_reason: finishReason };
}
