import { type Outcome, outcomeOf } from "../../proto/threads/outcome.ts";
import { runWithin } from "../../proto/threads/time-limit.ts";
import { Refusal } from "../../proto/worker/refusal.ts";
import { type Prompt, PromptEncoder, type TextFacts } from "./prompt-encoder.ts";

export interface TextOptions {
  readonly folder: string;
  readonly contextTokens: number;
}

export interface EncodeTask {
  readonly prompt: Prompt;
  readonly timeoutMs: number;
}

let encoder: PromptEncoder;

export function load({ folder, contextTokens }: TextOptions): Promise<Outcome<TextFacts>> {
  return outcomeOf(() => {
    encoder = new PromptEncoder(folder, contextTokens);
    return encoder.facts();
  });
}

export default function encode(task: EncodeTask): Promise<Outcome<number[] | undefined>> {
  return outcomeOf(() => tokensOf(task));
}

/** Undefined if the time ran out. */
function tokensOf({ prompt, timeoutMs }: EncodeTask): number[] | undefined {
  try {
    const tokens = runWithin(timeoutMs, () => encoder.encode(prompt));
    // An encoding that was stopped has not cleared its words away.
    if (tokens === undefined) encoder.forgetWords();
    return tokens;
  } catch (error) {
    // The library overflows the stack on one unbroken word of over 100,000 tokens.
    if (!(error instanceof RangeError)) throw error;
    throw new Refusal("context_length_exceeded", "The prompt is too long. Shorten it.");
  }
}
