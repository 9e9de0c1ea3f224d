import {
  Agent,
  OpenAIProvider,
  Runner,
  setTraceProcessors,
  setTracingDisabled,
  tool,
} from "@openai/agents";
import { collect, MAX_TOKENS, PLACE, QUESTION, VERDICT, WEATHER } from "./task.ts";

// Otherwise the SDK uploads a trace of each run to OpenAI.
setTracingDisabled(true);
setTraceProcessors([]);

export function agents({ url, apiKey }) {
  const modelProvider = new OpenAIProvider({ baseURL: `${url}/v1`, apiKey });
  const runner = new Runner({ modelProvider, tracingDisabled: true });
  const modelSettings = { maxTokens: MAX_TOKENS, temperature: 0 };
  const agentWith = (fields) =>
    new Agent({
      name: "forecaster",
      instructions: "Be brief.",
      model: "m",
      modelSettings,
      ...fields,
    });

  async function runStreamed(agent) {
    const result = await runner.run(agent, QUESTION, { stream: true });
    const pieces = await collect(result.toTextStream());
    await result.completed;
    return { pieces, finalOutput: result.finalOutput };
  }

  return {
    async stream() {
      return (await runStreamed(agentWith({}))).pieces;
    },

    async structured() {
      return (await runner.run(agentWith({ outputType: VERDICT }), QUESTION)).finalOutput;
    },

    async useTool({ run, isForced, isStreamed }) {
      const agent = agentWith({
        tools: [tool({ ...WEATHER, parameters: PLACE, execute: run })],
        modelSettings: { ...modelSettings, toolChoice: isForced ? "required" : undefined },
        resetToolChoice: false,
      });
      agent.on("agent_tool_end", () => {
        if (isForced) agent.modelSettings.toolChoice = "none";
      });
      return (await (isStreamed ? runStreamed(agent) : runner.run(agent, QUESTION))).finalOutput;
    },
  };
}
