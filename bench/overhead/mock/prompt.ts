import { tokenize } from "./tokenizer.ts";

export interface Prompt {
  readonly prompt?: string;
  readonly messages?: readonly { readonly role: string; readonly content: unknown }[];
}

export function tokensOf(request: Prompt): number[] {
  // A warm-up for the plugin is sent as tokens.
  if (Array.isArray(request.prompt)) return request.prompt;
  return tokenize(renderPrompt(request));
}

/** Messages go through a ChatML template. */
export function renderPrompt({ prompt, messages = [] }: Prompt): string {
  const turns = messages.map(({ role, content }) => {
    const text = typeof content === "string" ? content : JSON.stringify(content);
    return `<|im_start|>${role}\n${text}<|im_end|>\n`;
  });
  return prompt ?? `${turns.join("")}<|im_start|>assistant\n`;
}
