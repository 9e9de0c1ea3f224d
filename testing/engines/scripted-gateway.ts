import { gatewayForTest, keyOf } from "../gateway.ts";
import { delta, modelsAt, sse, startFakeEngine, UNPROBED } from "./fake-engine.ts";

export const textChunk = (content) => delta({ content });
export const reasoningChunk = (reasoning) => delta({ reasoning });
export const finishChunk = (reason, fields = {}) => ({
  choices: [{ index: 0, delta: {}, finish_reason: reason, ...fields }],
  usage: { prompt_tokens: 50, completion_tokens: 7, prompt_tokens_details: { cached_tokens: 32 } },
});

/** A piece of a call. The one with an `id` also names the tool. */
export function callChunk(index, text, id = undefined) {
  return delta({
    tool_calls: [{ index, id, function: { name: id && "weather", arguments: text } }],
  });
}

/** A gateway whose engine answers the requests that contain `cue` with these lists of chunks. */
export async function scriptedGateway(cue, ...replies) {
  const engine = await startFakeEngine();
  const sent = () => engine.requestsWith(cue).map(({ body }) => body);
  engine.script(cue, (response) => {
    const chunks = replies[sent().length - 1] ?? replies.at(-1);
    response.end(chunks.map(sse).join(""));
  });
  const gateway = await gatewayForTest({ models: modelsAt("vllm", [engine.url], UNPROBED) });
  return { gateway, sent, target: { url: gateway.url, apiKey: keyOf("alice") } };
}
