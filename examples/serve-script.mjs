// Not a language model: a script behind OpenAI's API.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** `answer` takes a request's body, and gives `{ content }` or what `callTo` returns. */
export async function serveScript(answer) {
  const server = createServer(async (request, response) => {
    if (request.url !== "/v1/chat/completions") return response.writeHead(404).end();
    const delta = answer(await json(request));
    const choice = { delta, finish_reason: delta.tool_calls ? "tool_calls" : "stop" };
    response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close() };
}

export function callTo(name, args) {
  return { tool_calls: [{ index: 0, function: { name, arguments: JSON.stringify(args) } }] };
}
