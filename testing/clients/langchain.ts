import { ChatOpenAI } from "@langchain/openai";
import { collect, MAX_TOKENS, PLACE, QUESTION, question, VERDICT, WEATHER } from "./task.ts";

export function langChain({ url, apiKey }, options = {}) {
  const model = new ChatOpenAI({
    model: "m",
    apiKey,
    configuration: { baseURL: `${url}/v1` },
    maxTokens: MAX_TOKENS,
    temperature: 0,
    maxRetries: 0,
    ...options,
  });
  return {
    async stream() {
      return collect(await model.stream(QUESTION), (chunk) => chunk.text);
    },

    structured() {
      return model.withStructuredOutput(VERDICT).invoke(QUESTION);
    },

    async useTool({ run, isForced, isStreamed }) {
      const messages = question();
      async function turn(tool_choice) {
        const bound = model.bindTools([{ ...WEATHER, schema: PLACE }], { tool_choice });
        if (!isStreamed) return bound.invoke(messages);
        const chunks = await collect(await bound.stream(messages));
        return chunks.reduce((whole, chunk) => whole.concat(chunk));
      }
      // Over Responses, LangChain sends a tool choice only if it names a tool.
      const first = await turn(isForced ? WEATHER.name : "auto");
      messages.push(first);
      for (const { id, args } of first.tool_calls) {
        messages.push({ role: "tool", tool_call_id: id, content: run(args) });
      }
      return (await turn(isForced ? "none" : "auto")).text;
    },
  };
}
