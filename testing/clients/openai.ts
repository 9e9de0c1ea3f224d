import OpenAI from "openai";
import {
  zodFunction,
  zodResponseFormat,
  zodResponsesFunction,
  zodTextFormat,
} from "openai/helpers/zod";
import { collect, MAX_TOKENS, PLACE, QUESTION, question, VERDICT, WEATHER } from "./task.ts";

const clientOf = ({ url, apiKey }) => new OpenAI({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 });

export function openAiChat(target) {
  const { completions } = clientOf(target).chat;
  const settings = { model: "m", max_tokens: MAX_TOKENS, temperature: 0 };
  return {
    stream() {
      const stream = completions.stream({ ...settings, messages: question() });
      return collect(stream, (chunk) => chunk.choices[0]?.delta.content);
    },

    async structured() {
      const response_format = zodResponseFormat(VERDICT, "verdict");
      const reply = await completions.parse({ ...settings, messages: question(), response_format });
      return reply.choices[0].message.parsed;
    },

    async useTool({ run, isForced, isStreamed }) {
      const messages = question();
      const tools = [zodFunction({ ...WEATHER, parameters: PLACE })];
      async function turn(tool_choice) {
        const body = { ...settings, messages, tools, tool_choice };
        if (isStreamed) return completions.stream(body).finalMessage();
        return (await completions.create(body)).choices[0].message;
      }
      const first = await turn(isForced ? "required" : "auto");
      messages.push(first);
      for (const call of first.tool_calls) {
        const content = run(JSON.parse(call.function.arguments));
        messages.push({ role: "tool", tool_call_id: call.id, content });
      }
      // With a strict tool, the stream helper takes a reply that reaches its limit for an error.
      tools[0] = { type: "function", function: { ...tools[0].function, strict: false } };
      return (await turn(isForced ? "none" : "auto")).content;
    },
  };
}

export function openAiResponses(target) {
  const { responses } = clientOf(target);
  const settings = { model: "m", max_output_tokens: MAX_TOKENS, temperature: 0 };
  return {
    stream() {
      const stream = responses.stream({ ...settings, input: QUESTION });
      return collect(stream, (event) => event.type === "response.output_text.delta" && event.delta);
    },

    async structured() {
      const text = { format: zodTextFormat(VERDICT, "verdict") };
      return (await responses.parse({ ...settings, input: QUESTION, text })).output_parsed;
    },

    async useTool({ run, isForced, isStreamed }) {
      const input = question();
      const tools = [zodResponsesFunction({ ...WEATHER, parameters: PLACE })];
      function turn(tool_choice) {
        const body = { ...settings, input, tools, tool_choice };
        return isStreamed ? responses.stream(body).finalResponse() : responses.create(body);
      }
      const { output } = await turn(isForced ? "required" : "auto");
      input.push(...output);
      for (const call of output.filter(({ type }) => type === "function_call")) {
        const result = run(JSON.parse(call.arguments));
        input.push({ type: "function_call_output", call_id: call.call_id, output: result });
      }
      return (await turn(isForced ? "none" : "auto")).output_text;
    },
  };
}
