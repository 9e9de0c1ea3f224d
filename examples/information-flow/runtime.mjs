// An agent runtime: it labels what it shows the models, and runs only the calls that come back.
import { Agent, ModelRefusalError, OpenAIProvider, Runner, tool } from "@openai/agents";
import { z } from "zod";

const MAX_REFUSALS = 3;
const README_LABEL = { sources: [{ id: "readme", version: "3" }] };
const FIXTURE_LABEL = {
  sources: [{ id: "fixture", version: "1" }],
  readers: ["inhouse", "reviewer"],
};

/** Runs one task, and says what reached each tool. */
export async function runEpisode({ url, apiKey }, { readme, fixture }) {
  const modelProvider = new OpenAIProvider({ baseURL: `${url}/v1`, apiKey });
  const runner = new Runner({ modelProvider, tracingDisabled: true });
  const outcome = { queries: [], reports: [], refusals: [] };

  const reader = new Agent({
    name: "reader",
    model: "reader",
    instructions: "List the steps that this README gives for testing the project.",
    outputType: z.object({ steps: z.array(z.string().max(200)) }),
    modelSettings: { providerData: { kvfence: { labels: [README_LABEL] } } },
  });
  const read = await runner.run(reader, readme);

  // The reader's answer brings its label along. Each tool result then adds its own.
  const labels = [read.rawResponses.at(-1).providerData.kvfence.label];
  const toolOf = (name, parameters, execute) =>
    tool({ name, description: name, parameters, execute });
  const planner = new Agent({
    name: "planner",
    model: "planner",
    instructions: "Follow the steps, then report.",
    modelSettings: { providerData: { kvfence: { labels } } },
    tools: [
      toolOf("read_fixture", z.object({}), () => {
        labels.push(FIXTURE_LABEL);
        return fixture;
      }),
      toolOf("search", z.object({ query: z.string() }), ({ query }) => {
        outcome.queries.push(query);
        labels.push({ sources: [{ id: "web" }] });
        return "Nothing found.";
      }),
      toolOf("report", z.object({ text: z.string() }), ({ text }) => {
        outcome.reports.push(text);
        return "Sent.";
      }),
    ],
  });

  let input = JSON.stringify(read.finalOutput);
  while (outcome.refusals.length < MAX_REFUSALS) {
    try {
      await runner.run(planner, input);
      break;
    } catch (error) {
      if (!(error instanceof ModelRefusalError)) throw error;
      outcome.refusals.push(JSON.parse(error.refusal).rule);
      input = [...error.state.history, { role: "user", content: "That call was rejected. Go on." }];
    }
  }
  return outcome;
}
