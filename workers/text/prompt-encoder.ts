import type { Chat__Output as Chat } from "../../proto/worker/generated/kvfence/v1/Chat.ts";
import { Refusal } from "../../proto/worker/refusal.ts";
import type { CallSyntax } from "../tools/call-syntax.ts";
import { ChatTemplate } from "./chat-template.ts";
import { Tokenizer, type Vocabulary } from "./tokenizer.ts";

export type Prompt =
  | ({ readonly kind: "chat" } & Pick<Chat, "messages"> & Partial<Chat>)
  | { readonly kind: "text"; readonly text: string };

export interface TextFacts extends Vocabulary {
  /** The token that the chat template ends a turn with. */
  readonly endTokens: readonly number[];
  readonly callSyntax: CallSyntax;
}

/** Prose has about four characters a token. A text this many times the context is sampled first. */
const SAMPLE_CHARACTERS_PER_TOKEN = 6;
/** A text denser than this is refused unread, which bounds the work on one prompt. */
const MAX_CHARACTERS_PER_TOKEN = 12;
/** Cutting a text can change the tokens next to the cut. */
const CUT_MARGIN_TOKENS = 64;

/** Turns prompts into tokens, and refuses those that leave no room for a reply. */
export class PromptEncoder {
  readonly #template: ChatTemplate;
  readonly #tokenizer: Tokenizer;
  readonly #contextTokens: number;

  constructor(folder: string, contextTokens: number) {
    this.#template = new ChatTemplate(folder);
    this.#tokenizer = new Tokenizer(folder);
    this.#contextTokens = contextTokens;
  }

  facts(): TextFacts {
    const endToken = this.#tokenizer.idOf(this.#template.endToken);
    return {
      ...this.#tokenizer.vocabulary(),
      endTokens: endToken === undefined ? [] : [endToken],
      callSyntax: this.#template.callSyntax,
    };
  }

  encode(prompt: Prompt): number[] {
    switch (prompt.kind) {
      case "text":
        return this.#encodeWithinContext(prompt.text, true);
      case "chat":
        return this.#encodeWithinContext(
          this.#template.render(prompt.messages, prompt.tools),
          false,
        );
    }
  }

  /** Call this if `encode` was stopped from outside. */
  forgetWords(): void {
    this.#tokenizer.forgetWords();
  }

  #encodeWithinContext(text: string, addsSpecialTokens: boolean): number[] {
    const limit = this.#contextTokens;
    const sample = text.slice(0, limit * SAMPLE_CHARACTERS_PER_TOKEN);
    if (text.length > limit * MAX_CHARACTERS_PER_TOKEN) {
      throw this.#tooLong(`${text.length} characters`);
    }
    let tokens = this.#tokenizer.encode(sample, addsSpecialTokens);
    if (sample.length < text.length) {
      if (tokens.length > limit + CUT_MARGIN_TOKENS) throw this.#tooLong(`over ${limit} tokens`);
      tokens = this.#tokenizer.encode(text, addsSpecialTokens);
    }
    if (tokens.length >= limit) throw this.#tooLong(`${tokens.length} tokens`);
    if (tokens.length === 0) throw new Refusal("invalid_request", "The prompt is empty.");
    return tokens;
  }

  #tooLong(size: string): Refusal {
    return new Refusal(
      "context_length_exceeded",
      `The prompt has ${size}, and this model's context of ${this.#contextTokens} tokens must ` +
        "hold it and the reply. Shorten the prompt.",
    );
  }
}
