import Anthropic from "@anthropic-ai/sdk";
import { z } from "zod";
import { collect, MAX_TOKENS, PLACE, question, VERDICT, WEATHER } from "./task.ts";

export function anthropicClient({ url, apiKey }) {
  return new Anthropic({ baseURL: url, apiKey, authToken: null, maxRetries: 0 });
}

export function anthropic(target) {
  const api = anthropicClient(target).messages;
  const settings = { model: "m", max_tokens: MAX_TOKENS, temperature: 0 };
  return {
    stream() {
      const stream = api.stream({ ...settings, messages: question() });
      return collect(stream, (event) => event.delta?.text);
    },

    async structured() {
      // The SDK's zod helper would move the enum into a description, where nothing enforces it.
      const format = { type: "json_schema", schema: z.toJSONSchema(VERDICT), parse: JSON.parse };
      const body = { ...settings, messages: question(), output_config: { format } };
      return (await api.parse(body)).parsed_output;
    },

    async useTool({ run, isForced, isStreamed }) {
      const messages = question();
      const tools = [{ ...WEATHER, input_schema: z.toJSONSchema(PLACE) }];
      function turn(type) {
        const body = { ...settings, messages, tools, tool_choice: { type } };
        return isStreamed ? api.stream(body).finalMessage() : api.create(body);
      }
      const { content } = await turn(isForced ? "any" : "auto");
      const results = content
        .filter(({ type }) => type === "tool_use")
        .map(({ id, input }) => ({ type: "tool_result", tool_use_id: id, content: run(input) }));
      messages.push({ role: "assistant", content }, { role: "user", content: results });
      return (await turn(isForced ? "none" : "auto")).content[0].text;
    },
  };
}
