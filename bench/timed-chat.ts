import { createParser } from "eventsource-parser";
import { request } from "undici";

/** Times are from just before the request was sent. */
export interface TimedReply {
  readonly firstTokenMs: number;
  readonly lastByteMs: number;
  readonly promptTokens: number;
  readonly cachedTokens: number;
  readonly outputTokens: number;
}

/** Streams one chat completion from a kvfence gateway, and times it. */
export async function timedChat(url: string, key: string, fields: object): Promise<TimedReply> {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  const startedMs = performance.now();
  const response = await request(`${url}/v1/chat/completions`, { method: "POST", headers, body });
  if (response.statusCode !== 200) throw new Error(await response.body.text());

  let firstTokenMs: number | undefined;
  let reply: TimedReply | undefined;
  const parser = createParser({
    onEvent({ data }) {
      const elapsedMs = performance.now() - startedMs;
      firstTokenMs ??= elapsedMs;
      const { usage, error } =
        data === "[DONE]" ? { usage: undefined, error: undefined } : JSON.parse(data);
      if (error) throw new Error(error.message);
      if (!usage) return;
      reply = {
        firstTokenMs,
        lastByteMs: elapsedMs,
        promptTokens: usage.prompt_tokens,
        cachedTokens: usage.prompt_tokens_details.cached_tokens,
        outputTokens: usage.completion_tokens,
      };
    },
  });
  const decoder = new TextDecoder();
  for await (const chunk of response.body) parser.feed(decoder.decode(chunk, { stream: true }));
  if (reply === undefined) throw new Error("the reply ended without its usage");
  return reply;
}
