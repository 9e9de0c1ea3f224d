import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import { REASONING_EFFORTS } from "../../../proto/config/reasoning-efforts.ts";
import { unsupported } from "../../core/errors.ts";
import type { ChatInput, JsonObject, ResponseFormat } from "../../core/request.ts";
import type { ParsedRequest } from "../api.ts";
import { commonFields, commonRequest } from "../common-fields.ts";
import {
  chatInput,
  checkCounts,
  functionSchema,
  schemaFormat,
  schemaFormatFields,
} from "../conversation.ts";
import { invalid, listOf, optional, parseFields } from "../fields.ts";
import { ChatRenderer } from "./chat-reply.ts";
import { messageOf, messageSchema } from "./messages.ts";

const toolSchema = z.object({
  type: z.literal("function", "only function tools are supported"),
  function: functionSchema,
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
      json_schema: schemaFormatFields,
    }),
  ],
  "expected text, json_object or json_schema",
);

const chatSchema = commonFields.extend({
  messages: listOf(messageSchema).refine(
    (messages) => messages.length > 0,
    "expected at least one message",
  ),
  tools: optional(listOf(toolSchema)),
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
  checkCounts(body, "messages", limits);
  const fields = parseFields(chatSchema, body);
  if (fields.modalities?.some((modality) => modality !== "text")) {
    throw unsupported("modalities", "can only be text");
  }
  if (fields.top_logprobs && !fields.logprobs)
    throw invalid("top_logprobs", "needs logprobs: true");

  return {
    request: Object.assign(commonRequest(fields, body, chatSchema), {
      input: inputOf(fields),
      topLogprobs: fields.logprobs ? (fields.top_logprobs ?? 0) : undefined,
    }),
    isStreamed: fields.stream ?? false,
    renderer: new ChatRenderer(fields.model, fields.stream_options?.include_usage ?? false),
  };
}

function inputOf(fields: ChatFields): ChatInput {
  const choice = fields.tool_choice;
  return chatInput({
    messages: fields.messages.map(messageOf),
    tools: (fields.tools ?? []).map((tool) => tool.function),
    toolChoice: typeof choice === "object" ? choice.function : choice,
    allowsParallelToolCalls: fields.parallel_tool_calls,
    responseFormat: responseFormatOf(fields.response_format),
    reasoningEffort: fields.reasoning_effort,
  });
}

function responseFormatOf(format: ChatFields["response_format"]): ResponseFormat | undefined {
  if (format?.type === "json_object") return { kind: "json" };
  if (format?.type !== "json_schema") return undefined;
  return schemaFormat(format.json_schema);
}
