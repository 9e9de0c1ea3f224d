import type { FinishEvent, GenerationEvent, TokenLogprob } from "../../core/events.ts";
import { logprobsIn, OpenAiRenderer, textIn } from "./reply.ts";

const NAMES = { idPrefix: "cmpl", chunkObject: "text_completion", wholeObject: "text_completion" };

export class CompletionRenderer extends OpenAiRenderer {
  /** Counted from the start of the output, since the engine's own offsets include any marker. */
  #textOffset = 0;

  constructor(model: string, streamsUsage: boolean) {
    super(NAMES, model, streamsUsage);
  }

  protected chunkChoices(event: GenerationEvent): object[] {
    return [this.#choice([event], event.kind === "finish" ? event.reason : null)];
  }

  protected wholeChoice(events: readonly GenerationEvent[], finish: FinishEvent): object {
    return this.#choice(events, finish.reason);
  }

  #choice(events: readonly GenerationEvent[], finishReason: string | null): object {
    const tokens = logprobsIn(events);
    const logprobs = tokens.length > 0 ? this.#logprobsBody(tokens) : null;
    return { index: 0, text: textIn(events, "text"), logprobs, finish_reason: finishReason };
  }

  #logprobsBody(tokens: readonly TokenLogprob[]): object {
    const offsets: number[] = [];
    for (const { token } of tokens) {
      offsets.push(this.#textOffset);
      this.#textOffset += token.length;
    }
    return {
      tokens: tokens.map(({ token }) => token),
      token_logprobs: tokens.map(({ logprob }) => logprob),
      top_logprobs: tokens.map(({ top }) =>
        Object.fromEntries(top.map(({ token, logprob }) => [token, logprob])),
      ),
      text_offset: offsets,
    };
  }
}
