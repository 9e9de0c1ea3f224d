import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import { isJsonObject } from "../../../proto/support/json.ts";
import type { JsonObject, ResponseFormat } from "../../core/request.ts";
import type { BodySource, ParsedRequest } from "../api.ts";
import { commonFields, commonRequest } from "../common-fields.ts";
import { chatInput, checkCounts, type DraftChat, schemaFormat } from "../conversation.ts";
import { effortOf, effortSchema, templateFields } from "../effort.ts";
import { invalid, listOf, optional, parseFields, refuseFields } from "../fields.ts";
import { Omissions } from "../omissions.ts";
import { ToolCatalog } from "../tool-catalog.ts";
import { InputReader } from "./input.ts";
import { type Format, formatSchema, inputSchema } from "./items.ts";
import { notStored, storageFields } from "./references.ts";
import { ResponsesRenderer } from "./reply.ts";
import { addTools, choiceOf, SEARCH_TOOL, toolChoiceSchema, toolsSchema } from "./tools.ts";
import { Transcript } from "./transcript.ts";

const REFUSED_FIELDS = {
  conversation: "is not supported. Use previous_response_id, or send the whole conversation",
  prompt: "is not supported. Send the prompt's text in instructions",
};

const responsesSchema = commonFields.extend({
  instructions: optional(z.string()),
  input: optional(inputSchema),
  tools: optional(toolsSchema),
  tool_choice: optional(toolChoiceSchema),
  parallel_tool_calls: optional(z.boolean()),
  text: optional(z.object({ format: optional(formatSchema), verbosity: optional(z.string()) })),
  reasoning: optional(z.object({ effort: effortSchema, mode: optional(z.string()) })),
  top_logprobs: optional(z.int().min(0)),
  include: optional(listOf(z.string())),
  // Only settings. Some servers take a picture under this name, and that must not be lost.
  image: optional(z.object({})),
  ...templateFields.shape,
  ...storageFields.shape,
});

type ResponsesFields = z.output<typeof responsesSchema>;

/** `POST /v1/responses`. */
export function parseResponses(
  body: JsonObject,
  limits: Limits,
  source?: BodySource,
): ParsedRequest {
  refuseFields(body, REFUSED_FIELDS);
  checkCounts(body, "input", limits);
  const fields = parseFields(responsesSchema, body);
  if (fields.previous_response_id !== undefined && !source?.isRecalled) {
    throw notStored("previous_response_id");
  }
  const omissions = new Omissions();
  const { dropped } = omissions;
  omissions.addUnreadSettings(body, fields, "input");
  if (fields.top_logprobs) dropped.add("top_logprobs");
  if (fields.include?.includes("message.output_text.logprobs")) dropped.add("logprobs");
  if ((fields.reasoning?.mode ?? "standard") !== "standard") omissions.add("reasoning.mode");

  const catalog = new ToolCatalog(omissions);
  addTools(fields.tools ?? [], catalog);
  const reader = new InputReader(fields.input ?? [], body.input, catalog, omissions);
  const input = chatInput(conversationOf(fields, reader, catalog, omissions), limits, "input");
  const unmet = omissions.unmetIn(reader.messages);
  const common = commonRequest(fields, body, responsesSchema);
  // Chat has this field at the top level, and it is treated the same way here.
  const verbosity = fields.text?.verbosity;
  const extraFields = { ...common.extraFields, ...(verbosity && { verbosity }) };
  // This API's way to warm a cache. Engines always write a token.
  const { prompt_cache_options: caching } = body;
  const maxOutputTokens = isJsonObject(caching) && caching.prewarm ? 1 : common.maxOutputTokens;
  const transcript = new Transcript(catalog.clientTools());
  return {
    request: { ...common, extraFields, input, maxOutputTokens, unmet },
    dropped,
    isStreamed: fields.stream ?? false,
    wantsObfuscation: fields.stream_options?.include_obfuscation,
    renderer: new ResponsesRenderer(echoOf(fields, body), transcript),
    transcript,
  };
}

function conversationOf(
  fields: ResponsesFields,
  { messages: read, effort, format }: InputReader,
  catalog: ToolCatalog,
  omissions: Omissions,
): DraftChat {
  const messages = [...read];
  if (fields.instructions) messages.unshift({ role: "system", content: fields.instructions });
  if (messages.length === 0) throw invalid("input", "expected at least one message");

  catalog.offersDeferred = !catalog.clientTools().has(SEARCH_TOOL);
  return {
    messages,
    ...catalog.offer(choiceOf(fields.tool_choice, catalog)),
    allowsParallelToolCalls: fields.parallel_tool_calls,
    responseFormat: formatOf(format ?? fields.text?.format),
    reasoningEffort: effortOf(effort ?? fields.reasoning?.effort, fields, omissions),
  };
}

function formatOf(format: Format | undefined): ResponseFormat | undefined {
  if (format?.type === "json_object") return { kind: "json" };
  return format?.type === "json_schema" ? schemaFormat(format) : undefined;
}

/** The settings that a response repeats from its request. A hosted tool may hold a credential. */
function echoOf(fields: ResponsesFields, body: JsonObject): object {
  const tools = (fields.tools ?? []).flatMap((tool, index) => {
    if (tool.type === "other" || tool.type === "web_search") return [];
    if (tool.type !== "function") return [(body.tools as readonly object[])[index]];
    return [{ ...tool, parameters: tool.parameters ?? null, strict: tool.strict ?? null }];
  });
  return {
    model: fields.model,
    previous_response_id: fields.previous_response_id ?? null,
    instructions: fields.instructions ?? null,
    max_output_tokens: fields.max_output_tokens ?? null,
    temperature: fields.temperature ?? null,
    top_p: fields.top_p ?? null,
    tools,
    tool_choice: fields.tool_choice ?? "auto",
    parallel_tool_calls: fields.parallel_tool_calls ?? true,
    text: { format: fields.text?.format ?? { type: "text" } },
  };
}
