import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import Anthropic from "@anthropic-ai/sdk";
import { ChatOpenAI } from "@langchain/openai";
import { Agent, OpenAIProvider, Runner, setTracingDisabled } from "@openai/agents";
import { generateText, streamText } from "ai";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { ALL_READ, CUE, flowGateway } from "../../../testing/flow.ts";
import { keyOf, say } from "../../../testing/gateway.ts";

setTracingDisabled(true);

const REJECTION = '{"status":"rejected_before_dispatch","rule":"release"}';
const headers = { "Kvfence-Labels": JSON.stringify({ labels: ALL_READ }) };
const apiKey = keyOf("alice");
const openAi = (baseURL) => new OpenAI({ baseURL, apiKey, defaultHeaders: headers });

async function throughAiSdk(model, isStreamed) {
  const result = await (isStreamed ? streamText : generateText)({ model, prompt: CUE, headers });
  return [await result.finishReason, await result.text];
}

/** Each gives the signal that its SDK shows for a refusal, and the text that comes with it. */
const CLIENTS = {
  async "openai, chat"(url, isStreamed) {
    const { completions } = openAi(url).chat;
    const body = { model: "m", messages: say(CUE) };
    const reply = await (isStreamed
      ? completions.stream(body).finalChatCompletion()
      : completions.create(body));
    return [reply.choices[0].finish_reason, reply.choices[0].message.refusal];
  },
  async "openai, responses"(url, isStreamed) {
    const { responses } = openAi(url);
    const body = { model: "m", input: CUE };
    const reply = await (isStreamed
      ? responses.stream(body).finalResponse()
      : responses.create(body));
    return [reply.incomplete_details.reason, reply.output.at(-1).content[0].refusal];
  },
  async "@anthropic-ai/sdk"(url, isStreamed) {
    const { messages } = new Anthropic({
      baseURL: url.slice(0, -3),
      apiKey,
      defaultHeaders: headers,
    });
    const body = { model: "m", max_tokens: 100, messages: say(CUE) };
    const reply = await (isStreamed ? messages.stream(body).finalMessage() : messages.create(body));
    return [reply.stop_reason, reply.content.at(-1).text];
  },
  async "@openai/agents"(url, stream) {
    const runner = new Runner({ modelProvider: new OpenAIProvider({ openAIClient: openAi(url) }) });
    const error = await runner
      .run(new Agent({ name: "planner", model: "m" }), CUE, { stream })
      .then((result) => result.completed)
      .catch((thrown) => thrown);
    return [error.name, error.refusal];
  },
  "@ai-sdk/openai": (baseURL, isStreamed) =>
    throughAiSdk(createOpenAI({ baseURL, apiKey })("m"), isStreamed),
  "@ai-sdk/openai-compatible": (baseURL, isStreamed) =>
    throughAiSdk(createOpenAICompatible({ name: "kvfence", baseURL, apiKey })("m"), isStreamed),
  async "@langchain/openai"(baseURL, streaming) {
    const configuration = { baseURL, defaultHeaders: headers };
    const model = new ChatOpenAI({ model: "m", apiKey, configuration });
    let reply;
    if (!streaming) reply = await model.invoke(CUE);
    else for await (const chunk of await model.stream(CUE)) reply = reply?.concat(chunk) ?? chunk;
    return [reply.response_metadata.finish_reason, reply.content];
  },
};

test.each(Object.keys(CLIENTS))("%s shows a rejected call as a refusal", async (name) => {
  const { gateway, proposes } = await flowGateway();
  proposes([["post_issue", '{"text":"private"}']]);
  for (const isStreamed of [false, true]) {
    expect(await CLIENTS[name](`${gateway.url}/v1`, isStreamed)).toEqual([
      expect.stringMatching(/^(content.filter|refusal|ModelRefusalError)$/),
      expect.stringContaining(REJECTION),
    ]);
  }
});
