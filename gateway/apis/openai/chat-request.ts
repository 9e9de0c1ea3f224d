import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import { unsupported } from "../../errors.ts";
import {
  type ChatInput,
  type JsonObject,
  REASONING_EFFORTS,
  type ResponseFormat,
  type ToolChoice,
} from "../../request.ts";
import type { ParsedRequest } from "../api.ts";
import { freeObject, invalid, listOf, optional, parseFields } from "../fields.ts";
import { ChatRenderer } from "./chat-reply.ts";
import { commonFields, commonRequest } from "./common-fields.ts";
import { messageOf, messageSchema } from "./messages.ts";

const MAX_TOOLS = 512;

const toolSchema = z.object({
  type: z.literal("function", "only function tools are supported"),
  function: z.object({
    name: z.string().min(1),
    description: optional(z.string()),
    parameters: optional(freeObject),
    strict: optional(z.boolean()),
  }),
});

const toolChoiceSchema = z.union(
  [z.enum(["auto", "none", "required"]), z.object({ function: z.object({ name: z.string() }) })],
  "expected auto, none, required or a function",
);

const responseFormatSchema = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal("text") }),
    z.object({ type: z.literal("json_object") }),
    z.object({
      type: z.literal("json_schema"),
      json_schema: z.object({
        name: optional(z.string()),
        description: optional(z.string()),
        schema: freeObject,
        strict: optional(z.boolean()),
      }),
    }),
  ],
  "expected text, json_object or json_schema",
);

const chatSchema = commonFields.extend({
  messages: listOf(messageSchema).refine(
    (messages) => messages.length > 0,
    "expected at least one message",
  ),
  tools: optional(listOf(toolSchema, MAX_TOOLS)),
  tool_choice: optional(toolChoiceSchema),
  parallel_tool_calls: optional(z.boolean()),
  response_format: optional(responseFormatSchema),
  reasoning_effort: optional(z.enum(REASONING_EFFORTS)),
  logprobs: optional(z.boolean()),
  top_logprobs: optional(z.int().min(0).max(20)),
  modalities: optional(listOf(z.string())),
});

type ChatFields = z.output<typeof chatSchema>;

/** `POST /v1/chat/completions`. */
export function parseChat(body: JsonObject, limits: Limits): ParsedRequest {
  if (Array.isArray(body.messages) && body.messages.length > limits.maxMessages) {
    throw invalid("messages", `expected at most ${limits.maxMessages} items`);
  }
  const fields = parseFields(chatSchema, body);
  if (fields.modalities?.some((modality) => modality !== "text")) {
    throw unsupported("modalities", "can only be text");
  }
  if (fields.top_logprobs && !fields.logprobs)
    throw invalid("top_logprobs", "needs logprobs: true");

  return {
    request: {
      ...commonRequest(fields, body, chatSchema),
      input: inputOf(fields),
      topLogprobs: fields.logprobs ? (fields.top_logprobs ?? 0) : undefined,
    },
    isStreamed: fields.stream ?? false,
    renderer: new ChatRenderer(fields.model, fields.stream_options?.include_usage ?? false),
  };
}

function inputOf(fields: ChatFields): ChatInput {
  const tools = (fields.tools ?? []).map((tool) => tool.function);
  const choice = fields.tool_choice;
  const toolChoice: ToolChoice | undefined = typeof choice === "object" ? choice.function : choice;
  const isMissingTool =
    typeof toolChoice === "object"
      ? !tools.some(({ name }) => name === toolChoice.name)
      : toolChoice === "required" && tools.length === 0;
  if (isMissingTool) throw invalid("tool_choice", "asks for a tool that is not in tools");

  return {
    kind: "chat",
    messages: fields.messages.map(messageOf),
    tools,
    toolChoice,
    allowsParallelToolCalls: fields.parallel_tool_calls,
    responseFormat: responseFormatOf(fields.response_format),
    reasoningEffort: fields.reasoning_effort,
  };
}

function responseFormatOf(format: ChatFields["response_format"]): ResponseFormat | undefined {
  if (format?.type === "json_object") return { kind: "json" };
  if (format?.type !== "json_schema") return undefined;
  return { kind: "schema", ...format.json_schema, name: format.json_schema.name ?? "response" };
}
