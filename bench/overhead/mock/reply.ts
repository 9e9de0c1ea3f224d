import { MODEL } from "./settings.ts";

const TOKEN = " word";
const HEAD = { id: "chatcmpl-mock", created: 1_700_000_000, model: MODEL };

export const DONE_FRAME = "data: [DONE]\n\n";

export interface Counts {
  readonly promptTokens: number;
  readonly cachedTokens: number;
  readonly replyTokens: number;
  readonly token?: string;
  /** How many tokens share a frame. By default, one. */
  readonly frameTokens?: number;
}

export function replyText(replyTokens: number, token = TOKEN): string {
  return token.repeat(replyTokens);
}

export function wholeReply(counts: Counts): string {
  const message = { role: "assistant", content: replyText(counts.replyTokens, counts.token) };
  const choices = [{ index: 0, message, finish_reason: "stop" }];
  return JSON.stringify({ ...HEAD, object: "chat.completion", choices, usage: usageOf(counts) });
}

/** One piece for each frame of text. The last also carries the finish, the usage and `[DONE]`. */
export function streamedReply(counts: Counts): string[] {
  const { replyTokens, token, frameTokens = 1 } = counts;
  const pieces = Array.from({ length: Math.ceil(replyTokens / frameTokens) }, (_, index) => {
    const content = replyText(Math.min(frameTokens, replyTokens - index * frameTokens), token);
    const delta = { ...(index === 0 && { role: "assistant" }), content };
    return frame({ choices: [{ index: 0, delta, finish_reason: null }] });
  });
  const finish = frame({ choices: [{ index: 0, delta: {}, finish_reason: "stop" }] });
  const usage = frame({ choices: [], usage: usageOf(counts) });
  return pieces.with(-1, `${pieces.at(-1)}${finish}${usage}${DONE_FRAME}`);
}

function frame(fields: object): string {
  return `data: ${JSON.stringify({ ...HEAD, object: "chat.completion.chunk", ...fields })}\n\n`;
}

function usageOf({ promptTokens, cachedTokens, replyTokens }: Counts): object {
  return {
    prompt_tokens: promptTokens,
    completion_tokens: replyTokens,
    total_tokens: promptTokens + replyTokens,
    prompt_tokens_details: { cached_tokens: cachedTokens },
  };
}
