import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import { unsupported } from "../../core/errors.ts";
import type { ChatInput, JsonObject, ToolChoice } from "../../core/request.ts";
import type { ParsedRequest } from "../api.ts";
import { callerName, commonFields, commonRequest, stopList } from "../common-fields.ts";
import { chatInput, checkCounts, functionSchema, schemaFormat } from "../conversation.ts";
import {
  freeObject,
  listOf,
  optional,
  parseFields,
  refuseFields,
  refuseOtherTools,
} from "../fields.ts";
import { messageSchema, messagesOf, textContent } from "./messages.ts";
import { MessagesRenderer } from "./reply.ts";

/** Engines take an effort and no budget, so a budget picks the effort whose range it is in. */
const MEDIUM_EFFORT_TOKENS = 4096;
const HIGH_EFFORT_TOKENS = 16_384;

const REFUSED_FIELDS = {
  mcp_servers: "is not supported. Connect to them in the client, and send their tools in tools",
  container: "is not supported, since the gateway runs no code. Run it in the client, as a tool",
  stop: "is named stop_sequences in this API",
};

const toolSchema = functionSchema.omit({ parameters: true }).extend({
  input_schema: optional(freeObject),
});

const parallelField = { disable_parallel_tool_use: optional(z.boolean()) };

const toolChoiceSchema = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal(["auto", "any", "none"]), ...parallelField }),
    z.object({ type: z.literal("tool"), name: z.string(), ...parallelField }),
  ],
  "expected auto, any, none or tool",
);

const thinkingSchema = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal("enabled"), budget_tokens: z.int().min(1) }),
    z.object({ type: z.literal(["adaptive", "disabled"]) }),
  ],
  "expected enabled, adaptive or disabled",
);

const formatSchema = z.object({ type: z.literal("json_schema"), schema: freeObject });

const messagesSchema = commonFields.omit({ stop: true }).extend({
  system: optional(textContent),
  messages: listOf(messageSchema).refine(
    (messages) => messages.length > 0,
    "expected at least one message",
  ),
  stop_sequences: stopList,
  tools: optional(listOf(toolSchema)),
  tool_choice: optional(toolChoiceSchema),
  thinking: optional(thinkingSchema),
  output_config: optional(
    z.object({
      format: optional(formatSchema),
      effort: optional(z.enum(["low", "medium", "high", "xhigh", "max"])),
    }),
  ),
  output_format: optional(formatSchema),
  metadata: optional(z.object({ user_id: callerName })),
  // Has no effect: every prompt is cached, and only the operator decides what is shared.
  cache_control: optional(freeObject),
});

type MessagesFields = z.output<typeof messagesSchema>;

/** `POST /v1/messages`. */
export function parseMessages(body: JsonObject, limits: Limits): ParsedRequest {
  refuseFields(body, REFUSED_FIELDS);
  refuseOtherTools(body.tools, "custom");
  checkCounts(body, "messages", limits);
  const fields = parseFields(messagesSchema, body);
  // This API would continue that message, where an engine would start another.
  if (fields.messages.at(-1)?.role === "assistant") {
    throw unsupported("messages", "must not end with an assistant message to be continued");
  }

  const common = commonRequest({ ...fields, stop: fields.stop_sequences }, body, messagesSchema);
  const endUsers = [fields.metadata?.user_id, ...(common.narrowing.endUsers ?? [])];
  const narrowing = {
    ...common.narrowing,
    endUsers: endUsers.filter((name) => name !== undefined),
  };
  return {
    request: { ...common, narrowing, input: inputOf(fields, limits) },
    isStreamed: fields.stream ?? false,
    renderer: new MessagesRenderer(fields.model, common.stop),
  };
}

function inputOf(fields: MessagesFields, limits: Limits): ChatInput {
  const messages = fields.messages.flatMap(messagesOf);
  if (fields.system) messages.unshift({ role: "system", content: fields.system });
  // One user message can hold any number of tool results.
  checkCounts({ messages }, "messages", limits);

  const format = fields.output_config?.format ?? fields.output_format;
  const isSerial = fields.tool_choice?.disable_parallel_tool_use;
  return chatInput({
    messages,
    tools: (fields.tools ?? []).map((tool) => ({ ...tool, parameters: tool.input_schema })),
    toolChoice: fields.tool_choice && toolChoiceOf(fields.tool_choice),
    allowsParallelToolCalls: isSerial === undefined ? undefined : !isSerial,
    responseFormat: format && schemaFormat(format),
    reasoningEffort: effortOf(fields),
  });
}

function toolChoiceOf(choice: z.output<typeof toolChoiceSchema>): ToolChoice {
  if (choice.type === "tool") return { name: choice.name };
  return choice.type === "any" ? "required" : choice.type;
}

function effortOf({ thinking, output_config }: MessagesFields): ChatInput["reasoningEffort"] {
  if (thinking?.type === "disabled") return "none";
  const effort = output_config?.effort;
  if (effort !== undefined) return effort === "max" ? "xhigh" : effort;
  if (thinking?.type !== "enabled") return undefined;
  if (thinking.budget_tokens >= HIGH_EFFORT_TOKENS) return "high";
  return thinking.budget_tokens >= MEDIUM_EFFORT_TOKENS ? "medium" : "low";
}
