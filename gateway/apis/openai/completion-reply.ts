import type { FinishEvent, GenerationEvent, TokenLogprob } from "../../core/events.ts";
import type { Filler } from "../obfuscation.ts";
import {
  type Chunk,
  logprobsIn,
  OpenAiRenderer,
  REASON_BYTES,
  type ReplySettings,
  textIn,
} from "./reply.ts";

const NAMES = { idPrefix: "cmpl", chunkObject: "text_completion", wholeObject: "text_completion" };

/** Holds one log probability for a token of 32 bytes. */
const LOGPROB_BYTES = 62;
/** Holds their field names, an offset, and the chosen token again, as vLLM adds it to the alternatives. */
const LOGPROB_FIELDS_BYTES = 140;

interface Choice {
  readonly index: 0;
  readonly text: string;
  readonly logprobs: object | null;
  readonly finish_reason: string | null;
  readonly prompt_logprobs?: FinishEvent["promptLogprobs"];
}

export class CompletionRenderer extends OpenAiRenderer {
  /** Counted from the start of the choice's text. */
  #textOffset = 0;
  #unsentEcho: string;

  /** `echo` goes before the output, where the engine has not been asked to put it there. */
  constructor(settings: ReplySettings, echo = "") {
    super(NAMES, settings);
    this.#unsentEcho = echo;
  }

  protected chunksOf(event: GenerationEvent, filler?: Filler): Chunk[] {
    const choice = this.#choice([event], event.kind === "finish" ? event.reason : null);
    const obfuscation = filler && this.#fillingOf(choice, filler);
    return [{ choice: JSON.stringify(this.#withEcho(choice)), obfuscation }];
  }

  #withEcho(choice: Choice): Choice {
    const echo = this.#unsentEcho;
    this.#unsentEcho = "";
    return echo === "" ? choice : { ...choice, text: echo + choice.text };
  }

  #fillingOf({ text, logprobs, finish_reason: reason }: Choice, filler: Filler): string {
    if (reason !== null) return filler.forValue(reason, REASON_BYTES);
    const { logprobCount } = this.settings;
    const roomBytes = LOGPROB_FIELDS_BYTES + logprobCount * LOGPROB_BYTES;
    return filler.forText(text) + (logprobCount > 0 ? filler.forValue(logprobs, roomBytes) : "");
  }

  protected wholeChoice(events: readonly GenerationEvent[], finish: FinishEvent): object {
    const choice = this.#withEcho(this.#choice(events, finish.reason));
    return finish.promptLogprobs ? { ...choice, prompt_logprobs: finish.promptLogprobs } : choice;
  }

  #choice(events: readonly GenerationEvent[], finishReason: string | null): Choice {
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
      token_logprobs: tokens.map(({ logprob, isUnscored }) => (isUnscored ? null : logprob)),
      top_logprobs: tokens.map(({ top, isUnscored }) =>
        isUnscored ? null : Object.fromEntries(top.map(({ token, logprob }) => [token, logprob])),
      ),
      text_offset: offsets,
    };
  }
}
