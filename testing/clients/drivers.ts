import { OUTSIDE } from "../prerequisites.ts";
import { agents } from "./agents.ts";
import { aiSdkCompatible, aiSdkOpenAi } from "./ai-sdk.ts";
import { anthropic } from "./anthropic.ts";
import { langChain } from "./langchain.ts";
import { openAiChat, openAiResponses } from "./openai.ts";
import { python } from "./python.ts";

/** Each real client, as a function of its target and the test's context. See task.ts. */
const ALL = Object.entries({
  "openai, chat": openAiChat,
  "openai, responses": openAiResponses,
  "@anthropic-ai/sdk": anthropic,
  "@openai/agents": agents,
  "@ai-sdk/openai": (target) => aiSdkOpenAi(target),
  "@ai-sdk/openai-compatible": aiSdkCompatible,
  "@langchain/openai, chat": (target) => langChain(target),
  "@langchain/openai, responses": (target) => langChain(target, { useResponsesApi: true }),
  "Python's openai, chat": (target, context) => python(target, "chat", context),
  "Python's openai, responses": (target, context) => python(target, "responses", context),
});

/** With the options of each one's tests. */
export const DRIVERS = ALL.map(([name, driverFor]) => [
  name,
  driverFor,
  name.startsWith("Python") ? OUTSIDE : {},
]);
