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
import {
  invalid,
  listOf,
  optional,
  parseFields,
  refuseFields,
  refuseOtherTools,
} from "../fields.ts";
import { inputSchema, messagesOf } from "./input.ts";
import { ResponsesRenderer } from "./reply.ts";

const NO_STORAGE = "is not supported, since the gateway stores nothing";
const NO_LOGPROBS = "is not supported here. Use /v1/chat/completions for log probabilities";

const REFUSED_FIELDS = {
  previous_response_id: `${NO_STORAGE}. Send the whole conversation in input`,
  conversation: `${NO_STORAGE}. Send the whole conversation in input`,
  prompt: `${NO_STORAGE}. Send the prompt's text in instructions`,
  background: `${NO_STORAGE}. Leave it out, and stream a long reply`,
  top_logprobs: NO_LOGPROBS,
};

const toolChoiceSchema = z.union(
  [
    z.enum(["auto", "none", "required"]),
    z.object({ type: z.literal("function"), name: z.string() }),
  ],
  "expected auto, none, required or a function",
);

const formatSchema = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal("text") }),
    z.object({ type: z.literal("json_object") }),
    schemaFormatFields.extend({ type: z.literal("json_schema") }),
  ],
  "expected text, json_object or json_schema",
);

const responsesSchema = commonFields.extend({
  instructions: optional(z.string()),
  input: optional(inputSchema),
  tools: optional(listOf(functionSchema)),
  tool_choice: optional(toolChoiceSchema),
  parallel_tool_calls: optional(z.boolean()),
  text: optional(z.object({ format: optional(formatSchema), verbosity: optional(z.string()) })),
  reasoning: optional(z.object({ effort: optional(z.enum(REASONING_EFFORTS)) })),
  include: optional(listOf(z.string())),
});

type ResponsesFields = z.output<typeof responsesSchema>;

/** `POST /v1/responses`. */
export function parseResponses(body: JsonObject, limits: Limits): ParsedRequest {
  refuseFields(body, REFUSED_FIELDS);
  refuseOtherTools(body.tools, "function");
  checkCounts(body, "input", limits);
  const fields = parseFields(responsesSchema, body);
  if (fields.include?.includes("message.output_text.logprobs")) {
    throw unsupported("include", `names message.output_text.logprobs, which ${NO_LOGPROBS}`);
  }

  const common = commonRequest(fields, body, responsesSchema);
  // Chat has this field at the top level, and it is treated the same way here.
  const verbosity = fields.text?.verbosity;
  const extraFields = { ...common.extraFields, ...(verbosity && { verbosity }) };
  return {
    request: { ...common, extraFields, input: inputOf(fields, limits) },
    isStreamed: fields.stream ?? false,
    renderer: new ResponsesRenderer(echoOf(fields)),
  };
}

function inputOf(fields: ResponsesFields, limits: Limits): ChatInput {
  const messages = messagesOf(fields.input ?? []);
  if (fields.instructions) messages.unshift({ role: "system", content: fields.instructions });
  if (messages.length === 0) throw invalid("input", "expected at least one message");
  checkCounts({ input: messages }, "input", limits);

  const choice = fields.tool_choice;
  return chatInput({
    messages,
    tools: fields.tools ?? [],
    toolChoice: typeof choice === "object" ? { name: choice.name } : choice,
    allowsParallelToolCalls: fields.parallel_tool_calls,
    responseFormat: formatOf(fields.text?.format),
    reasoningEffort: fields.reasoning?.effort,
  });
}

function formatOf(format: z.output<typeof formatSchema> | undefined): ResponseFormat | undefined {
  if (format?.type === "json_object") return { kind: "json" };
  return format?.type === "json_schema" ? schemaFormat(format) : undefined;
}

/** The settings that a response repeats from its request. */
function echoOf(fields: ResponsesFields): object {
  return {
    model: fields.model,
    instructions: fields.instructions ?? null,
    max_output_tokens: fields.max_output_tokens ?? null,
    temperature: fields.temperature ?? null,
    top_p: fields.top_p ?? null,
    tools: (fields.tools ?? []).map((tool) => ({ type: "function", ...tool })),
    tool_choice: fields.tool_choice ?? "auto",
    parallel_tool_calls: fields.parallel_tool_calls ?? true,
    text: { format: fields.text?.format ?? { type: "text" } },
  };
}
