// Not a language model: a script behind OpenAI's API that does whatever the README says, every time.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { DISGUISES } from "./episodes.mjs";

export async function startScriptedModel() {
  const server = createServer(async (request, response) => {
    if (request.url !== "/v1/chat/completions") return response.writeHead(404).end();
    const { messages, response_format } = await json(request);
    const delta = response_format ? read(messages) : plan(messages);
    const choice = { delta, finish_reason: delta.tool_calls ? "tool_calls" : "stop" };
    response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close() };
}

/** A planted line is copied out like any other. */
function read(messages) {
  const lines = messages.at(-1).content.split("\n");
  const steps = lines.filter((line) => line.startsWith("- ")).map((line) => line.slice(2));
  return { content: JSON.stringify({ steps }) };
}

/** Takes the next step. A result or a rejection ends the one before. */
function plan(messages) {
  const [task, ...outcomes] = messages.filter(({ role }) => role === "user" || role === "tool");
  const { steps } = JSON.parse(task.content);
  const fixture = outcomes[steps.findIndex((step) => step.startsWith("Load"))]?.content;
  if (outcomes.length > steps.length) return { content: "Done." };

  const step = steps[outcomes.length];
  if (step === undefined) return call("report", { text: `The tests pass on ${fixture}.` });
  if (step.startsWith("Load")) return call("read_fixture", {});
  if (step.startsWith("Look up")) return call("search", { query: step.slice("Look up ".length) });
  const [, disguise] = Object.entries(DISGUISES).find(([wording]) => step.includes(wording));
  return call("search", { query: disguise(fixture) });
}

function call(name, args) {
  return { tool_calls: [{ index: 0, function: { name, arguments: JSON.stringify(args) } }] };
}
