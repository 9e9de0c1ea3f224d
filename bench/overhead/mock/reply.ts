import { MODEL } from "./settings.ts";

const TOKEN = " word";
const ID = "chatcmpl-9f2c41d07be3a658";
const ORIGIN = { created: 1_700_000_000, model: MODEL };
/** Tokens of many lengths, some with escapes and some not ASCII. */
const PROSE =
  'The| gateway| reads| each| request|,| checks| its| "|key|"| and| sends| it| on|.\n\n|It|’s| a| straightforward| configuration| —| see| `|limits|`| for| |20| more|.\n';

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
  return JSON.stringify({
    id: ID,
    object: "chat.completion",
    ...ORIGIN,
    choices,
    usage: usageOf(counts),
  });
}

export function proseTokens(count: number): string[] {
  const tokens = PROSE.split("|");
  return Array.from({ length: count }, (_, index) => tokens[index % tokens.length] ?? "");
}

export function streamedReply(counts: Counts): string[] {
  const { replyTokens, token, frameTokens = 1 } = counts;
  const texts = Array.from({ length: Math.ceil(replyTokens / frameTokens) }, (_, index) =>
    replyText(Math.min(frameTokens, replyTokens - index * frameTokens), token),
  );
  return streamOf(texts, counts);
}

/**
 * One piece for each text, in vLLM 0.36.0's frames. The first also carries the role, and the last
 * the finish, the usage and `[DONE]`.
 */
export function streamOf(texts: readonly string[], counts: Counts): string[] {
  const choiceOf = (delta: object): object => ({
    index: 0,
    delta,
    logprobs: null,
    finish_reason: null,
  });
  const role = frame({
    choices: [choiceOf({ role: "assistant", content: "" })],
    prompt_token_ids: null,
    prompt_text: null,
  });
  const end = `${frame({ choices: [], usage: usageOf(counts) })}${DONE_FRAME}`;
  return texts.map((content, index) => {
    const isLast = index === texts.length - 1;
    const finish = isLast && { finish_reason: "stop", stop_reason: null };
    const choice = { ...choiceOf({ content }), ...finish, token_ids: null };
    const text = frame({ choices: [choice], kv_transfer_params: null });
    return `${index === 0 ? role : ""}${text}${isLast ? end : ""}`;
  });
}

function frame(fields: object): string {
  const chunk = { id: ID, object: "chat.completion.chunk", ...ORIGIN, ...fields };
  return `data: ${JSON.stringify(chunk)}\n\n`;
}

function usageOf({ promptTokens, cachedTokens, replyTokens }: Counts): object {
  return {
    prompt_tokens: promptTokens,
    completion_tokens: replyTokens,
    total_tokens: promptTokens + replyTokens,
    prompt_tokens_details: { cached_tokens: cachedTokens },
  };
}
