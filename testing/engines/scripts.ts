// Replies for the engine double, where a test needs a model that says exactly this.
import { delta, sse } from "./fake-engine.ts";

const USAGE = { prompt_tokens: 50, completion_tokens: 7 };

export const callPiece = (index, name, text) => ({
  tool_calls: [{ index, id: name && `call_${index}`, function: { name, arguments: text } }],
});

/** Sends each delta, then the finish. */
export function answerWith(response, deltas, reason = "stop") {
  const frames = [...deltas.map((fields) => delta(fields)), delta({}, reason)];
  response.end(`${[...frames, { choices: [], usage: USAGE }].map(sse).join("")}data: [DONE]\n\n`);
}

let callCount = 0;

export function answerWithCall(response, [name, input]) {
  const call = {
    index: 0,
    id: `call_${callCount++}`,
    function: { name, arguments: JSON.stringify(input) },
  };
  answerWith(response, [{ reasoning: "The next step." }, { tool_calls: [call] }], "tool_calls");
}

/** In vLLM's words. */
export function refuseAsTooLong(response) {
  const message = "This model's maximum context length is 4096 tokens.";
  response.writeHead(400).end(JSON.stringify({ error: { message } }));
}
