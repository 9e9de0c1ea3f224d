import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import { unsupported } from "../../core/errors.ts";
import {
  type DraftMessage,
  type JsonObject,
  type ResponseFormat,
  textOf,
} from "../../core/request.ts";
import type { ParsedRequest } from "../api.ts";
import { commonFields, commonRequest } from "../common-fields.ts";
import { chatInput, checkCounts, schemaFormat, schemaFormatFields } from "../conversation.ts";
import { effortOf, effortSchema, templateFields } from "../effort.ts";
import { invalid, listOf, optional, parseFields } from "../fields.ts";
import { Omissions } from "../omissions.ts";
import { ToolCatalog } from "../tool-catalog.ts";
import { ChatRenderer } from "./chat-reply.ts";
import { renderingOf } from "./choices.ts";
import { messageOf, messageSchema } from "./messages.ts";
import { replySettingsOf } from "./reply.ts";
import { addTools, choiceOf, toolFields, usesOlderForm } from "./tools.ts";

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
  ...toolFields.shape,
  ...templateFields.shape,
  response_format: optional(responseFormatSchema),
  reasoning_effort: effortSchema,
  logprobs: optional(z.boolean()),
  top_logprobs: optional(z.int().min(0).max(20)),
  modalities: optional(listOf(z.string())),
  continue_final_message: optional(z.boolean()),
  add_generation_prompt: optional(z.boolean()),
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

  const omissions = new Omissions();
  omissions.addUnreadSettings(body, fields, "messages");
  const messages = fields.messages.map((message, index) => {
    const read = messageOf(message, index, omissions);
    const sent = (body.messages as unknown[])[index];
    omissions.addUnread("messages", sent, message, { role: read.role, index });
    return read;
  });
  const catalog = new ToolCatalog(omissions);
  addTools(fields, catalog);
  const isOlderForm = usesOlderForm(fields);
  const { tools, toolChoice } = catalog.offer(choiceOf(fields));
  const continuesLast = fields.continue_final_message || undefined;
  if (continuesLast) checkContinuable(fields, messages.at(-1));
  const conversation = {
    messages,
    continuesLast,
    opensNoTurn: (fields.add_generation_prompt === false && !continuesLast) || undefined,
    tools,
    toolChoice,
    allowsParallelToolCalls: isOlderForm ? false : fields.parallel_tool_calls,
    responseFormat: responseFormatOf(fields.response_format),
    reasoningEffort: effortOf(fields.reasoning_effort, fields, omissions),
  };
  const topLogprobs = fields.logprobs ? (fields.top_logprobs ?? 0) : undefined;
  const input = chatInput(conversation, limits);
  const form = { clientTools: catalog.clientTools(), isOlderForm };
  const rendererFor = (): ChatRenderer =>
    new ChatRenderer(replySettingsOf(fields, topLogprobs), form);
  const { renderer, choices } = renderingOf([input], fields.n, limits, rendererFor);
  return {
    request: Object.assign(commonRequest(fields, body, chatSchema, true), {
      input,
      topLogprobs,
      unmet: omissions.unmetIn(messages),
    }),
    dropped: omissions.dropped,
    isStreamed: fields.stream ?? false,
    wantsObfuscation: fields.stream_options?.include_obfuscation,
    renderer,
    choices,
  };
}

function checkContinuable(fields: ChatFields, last: DraftMessage | undefined): void {
  if (fields.add_generation_prompt) {
    throw invalid("add_generation_prompt", "cannot be true beside continue_final_message");
  }
  if (last?.role !== "assistant" || last.toolCalls?.length || textOf(last) === "") {
    const problem = "needs a final assistant message with some text, and no tool calls";
    throw invalid("continue_final_message", problem);
  }
}

function responseFormatOf(format: ChatFields["response_format"]): ResponseFormat | undefined {
  if (format?.type === "json_object") return { kind: "json" };
  if (format?.type !== "json_schema") return undefined;
  return schemaFormat(format.json_schema);
}
