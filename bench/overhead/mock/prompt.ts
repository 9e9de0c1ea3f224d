import { tokenize } from "./tokenizer.ts";

export interface Prompt {
  readonly prompt?: string;
  readonly messages?: readonly { readonly role: string; readonly content: unknown }[];
}

/** A request's tokens. Messages go through a ChatML template. */
export function tokensOf({ prompt, messages = [] }: Prompt): number[] {
  const turns = messages.map(({ role, content }) => {
    const text = typeof content === "string" ? content : JSON.stringify(content);
    return `<|im_start|>${role}\n${text}<|im_end|>\n`;
  });
  return tokenize(prompt ?? `${turns.join("")}<|im_start|>assistant\n`);
}
