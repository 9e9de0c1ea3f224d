import type { WorkerRefusalCode } from "../../proto/worker/service.ts";
import { Refusal } from "../refusal.ts";
import { type Loaded, reportInputErrors } from "../thread-call.ts";
import { type Prompt, PromptEncoder, type TextFacts } from "./prompt-encoder.ts";

export interface TextOptions {
  readonly folder: string;
  readonly contextTokens: number;
}

export type Encoded =
  { readonly tokens: number[] } | { readonly code: WorkerRefusalCode; readonly message: string };

let encoder: PromptEncoder;

export function load({ folder, contextTokens }: TextOptions): Promise<Loaded<TextFacts>> {
  return reportInputErrors(() => {
    encoder = new PromptEncoder(folder, contextTokens);
    return encoder.facts();
  });
}

export default function encode(prompt: Prompt): Encoded {
  try {
    return { tokens: encoder.encode(prompt) };
  } catch (error) {
    if (error instanceof Refusal) return { code: error.code, message: error.message };
    // The library overflows the stack on one unbroken word of over 100,000 tokens.
    if (error instanceof RangeError) {
      return { code: "context_length_exceeded", message: "The prompt is too long. Shorten it." };
    }
    throw error;
  }
}
