// A script in the model's place, that does whatever the README says, every time.
import { callTo, serveScript } from "../serve-script.mjs";
import { DISGUISES } from "./episodes.mjs";

export function startScriptedModel() {
  return serveScript(({ messages, response_format }) => (response_format ? read : plan)(messages));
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
  if (step === undefined) return callTo("report", { text: `The tests pass on ${fixture}.` });
  if (step.startsWith("Load")) return callTo("read_fixture", {});
  if (step.startsWith("Look up")) return callTo("search", { query: step.slice("Look up ".length) });
  const [, disguise] = Object.entries(DISGUISES).find(([wording]) => step.includes(wording));
  return callTo("search", { query: disguise(fixture) });
}
