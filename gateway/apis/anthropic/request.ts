import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import type { ReasoningEffort } from "../../../proto/config/reasoning-efforts.ts";
import { joinTexts, type Text } from "../../core/raw-text.ts";
import type { DraftMessage, JsonObject } from "../../core/request.ts";
import type { BodySource, ParsedRequest } from "../api.ts";
import { commonFields, commonRequest, stopList } from "../common-fields.ts";
import { chatInput, checkCounts, schemaFormat } from "../conversation.ts";
import { effortOf, effortSchema, templateFields } from "../effort.ts";
import {
  byType,
  freeObject,
  invalid,
  listOf,
  optional,
  parseFields,
  refuseFields,
} from "../fields.ts";
import { Omissions } from "../omissions.ts";
import { ToolCatalog } from "../tool-catalog.ts";
import { messageSchema, systemSchema } from "./blocks.ts";
import { MessagesReader } from "./messages.ts";
import { MessagesRenderer } from "./reply.ts";
import { ToolInputs } from "./tool-inputs.ts";
import { addTool, choiceOf, toolChoiceSchema, toolSchema } from "./tools.ts";

/** Engines take an effort and no budget, so a budget picks the effort whose range it is in. */
const MEDIUM_EFFORT_TOKENS = 4096;
const HIGH_EFFORT_TOKENS = 16_384;

const REFUSED_FIELDS = { stop: "is named stop_sequences in this API" };

/** Claude Code's note to Anthropic. It changes with the first message, and would spoil every match. */
const BILLING_LINE = /^x-anthropic-billing-header:[^\n]*\n?/;

const thinkingSchema = byType([
  z.object({ type: z.literal("enabled"), budget_tokens: z.int().min(1) }),
  z.object({ type: z.literal(["adaptive", "between_tools", "disabled"]) }),
]);

const formatSchema = z.object({ type: z.literal("json_schema"), schema: freeObject });

const messagesSchema = commonFields.omit({ stop: true }).extend({
  system: optional(systemSchema),
  messages: listOf(messageSchema),
  stop_sequences: stopList,
  tools: optional(listOf(toolSchema)),
  tool_choice: optional(toolChoiceSchema),
  thinking: optional(thinkingSchema),
  output_config: optional(z.object({ format: optional(formatSchema), effort: effortSchema })),
  output_format: optional(formatSchema),
  // Has no effect: every prompt is cached, and only the operator decides what is shared.
  cache_control: optional(freeObject),
  ...templateFields.shape,
});

type MessagesFields = z.output<typeof messagesSchema>;

/** `POST /v1/messages`. */
export function parseMessages(
  body: JsonObject,
  limits: Limits,
  source?: BodySource,
): ParsedRequest {
  refuseFields(body, REFUSED_FIELDS);
  checkCounts(body, "messages", limits);
  // This API's way to warm a cache. Engines always write a token.
  const isWarmup = body.max_tokens === 0;
  const fields = parseFields(messagesSchema, isWarmup ? { ...body, max_tokens: 1 } : body);
  if (fields.output_format && fields.output_config?.format) {
    throw invalid("output_format", "cannot go with output_config.format");
  }
  const omissions = new Omissions();
  omissions.addUnreadSettings(body, fields, "messages");
  if (isWarmup) omissions.dropped.add("max_tokens");
  if (fields.thinking?.type === "other") omissions.add("thinking");
  const catalog = new ToolCatalog(omissions);
  for (const tool of fields.tools ?? []) addTool(tool, catalog);
  const reader = new MessagesReader(catalog, new ToolInputs(source), omissions);
  reader.read(fields.messages, body.messages as unknown[]);

  const { tool_choice: choice } = fields;
  const format = fields.output_config?.format ?? fields.output_format;
  const isSerial = choice?.disable_parallel_tool_use;
  const conversation = {
    ...withOpeningAndEnding(fields, reader.messages, omissions),
    ...catalog.offer(choice && choiceOf(choice)),
    allowsParallelToolCalls: isSerial === undefined ? undefined : !isSerial,
    responseFormat: format && schemaFormat(format),
    reasoningEffort: effortOf(askedEffortOf(fields, reader.effort), fields, omissions),
  };

  const isStreamed = fields.stream ?? false;
  const common = commonRequest({ ...fields, stop: fields.stop_sequences }, body, messagesSchema);
  const input = chatInput(conversation, limits);
  return {
    request: {
      ...common,
      input,
      wantsEarlyCount: isStreamed,
      unmet: omissions.unmetIn(reader.messages),
    },
    dropped: omissions.dropped,
    isStreamed,
    wantsObfuscation: fields.stream_options?.include_obfuscation,
    renderer: new MessagesRenderer(fields.model, common.stop),
  };
}

/** In this API the reply continues a final assistant message. An empty one asks for nothing. */
function withOpeningAndEnding(
  { system = [] }: MessagesFields,
  read: readonly DraftMessage[],
  omissions: Omissions,
): { messages: DraftMessage[]; continuesLast?: true } {
  const messages = [...read];
  const last = messages.at(-1);
  const isOpen = last?.role === "assistant" && !last.toolCalls?.length;
  if (isOpen && last.content === "") {
    messages.pop();
    // No engine continues a thought.
    if (last.reasoning) omissions.add("prefill");
  }
  if (messages.length === 0) throw invalid("messages", "expected at least one message");

  const content = joinTexts(
    system.map(({ text }, index) => (index > 0 ? text : withoutBilling(text))),
  );
  if (content !== "") messages.unshift({ role: "system", content });
  return { messages, continuesLast: (isOpen && last.content !== "") || undefined };
}

function withoutBilling(given: Text): Text {
  const text = given.toString();
  return BILLING_LINE.test(text) ? text.replace(BILLING_LINE, "") : given;
}

function askedEffortOf(
  { thinking, output_config }: MessagesFields,
  latest: ReasoningEffort | undefined,
): ReasoningEffort | undefined {
  // Engines have one switch, and `between_tools` turns off the thinking that opens a reply.
  if (thinking?.type === "disabled" || thinking?.type === "between_tools") return "none";
  const effort = latest ?? output_config?.effort;
  if (effort !== undefined || thinking?.type !== "enabled") return effort;
  if (thinking.budget_tokens >= HIGH_EFFORT_TOKENS) return "high";
  return thinking.budget_tokens >= MEDIUM_EFFORT_TOKENS ? "medium" : "low";
}
