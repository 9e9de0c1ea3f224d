import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import { collect, MAX_TOKENS, PLACE, QUESTION, VERDICT, WEATHER } from "./task.ts";

/** Unless `options` has `store: false`, the SDK sends references to earlier text and reasoning. */
export function aiSdkOpenAi({ url, apiKey }, options = {}) {
  const model = createOpenAI({ baseURL: `${url}/v1`, apiKey })("m");
  return driverFor({ model, providerOptions: { openai: options } });
}

export function aiSdkCompatible({ url, apiKey }) {
  const settings = {
    name: "kvfence",
    baseURL: `${url}/v1`,
    apiKey,
    supportsStructuredOutputs: true,
  };
  return driverFor({ model: createOpenAICompatible(settings)("m") });
}

function driverFor(provider) {
  const settings = {
    ...provider,
    prompt: QUESTION,
    maxOutputTokens: MAX_TOKENS,
    temperature: 0,
    maxRetries: 0,
  };

  /** `streamText` reports errors to a callback, and never throws them. */
  async function streamed(fields) {
    const errors = [];
    const result = streamText({ ...fields, onError: ({ error }) => errors.push(error) });
    const pieces = await collect(result.textStream);
    if (errors.length > 0) throw new Error(errors[0].message ?? errors[0].error.message);
    return { pieces, text: await result.text };
  }

  return {
    async stream() {
      return (await streamed(settings)).pieces;
    },

    async structured() {
      const output = Output.object({ schema: VERDICT });
      return (await generateText({ ...settings, output })).output;
    },

    async useTool({ run, isForced, isStreamed }) {
      const weather = tool({ description: WEATHER.description, inputSchema: PLACE, execute: run });
      const fields = { ...settings, tools: { weather }, stopWhen: stepCountIs(2) };
      if (isForced) {
        fields.prepareStep = ({ stepNumber }) => ({
          toolChoice: stepNumber === 0 ? "required" : "none",
        });
      }
      return (await (isStreamed ? streamed(fields) : generateText(fields))).text;
    },
  };
}
