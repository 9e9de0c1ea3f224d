import { z } from "zod";
import { isJsonObject } from "../../../proto/support/json.ts";
import { imageDetail, schemaFormatFields } from "../conversation.ts";
import { effortSchema } from "../effort.ts";
import { byType, listOf, optional, textField, textOrListOf } from "../fields.ts";
import { isReference } from "./references.ts";
import { toolsSchema, toolUpdateSchema } from "./tools.ts";

export const formatSchema = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal("text") }),
    z.object({ type: z.literal("json_object") }),
    schemaFormatFields.extend({ type: z.literal("json_schema") }),
  ],
  "expected text, json_object or json_schema",
);

const partSchemas = [
  z.object({ type: z.literal(["input_text", "output_text"]), text: textField }),
  z.object({ type: z.literal("refusal"), refusal: z.string() }),
  z.object({
    type: z.literal("input_image"),
    image_url: optional(textField),
    detail: imageDetail,
  }),
] as const;

const partSchema = byType(partSchemas);

/** Codex puts what its model wrote for another agent here. Only OpenAI's own models encrypt it. */
const agentPartSchema = byType([
  ...partSchemas,
  z.object({ type: z.literal("encrypted_content"), encrypted_content: z.string() }),
]);

const contentSchema = textOrListOf(partSchema, (text) => ({ type: "input_text", text }));
const reasoningParts = optional(listOf(z.object({ text: textField })));
const callFields = { call_id: z.string(), name: z.string(), namespace: optional(z.string()) };
const searchFields = { call_id: optional(z.string()), execution: optional(z.string()) };

const itemSchema = byType([
  z.object({
    type: z.literal("message"),
    role: z.enum(["system", "developer", "user", "assistant"]),
    content: contentSchema,
  }),
  z.object({
    type: z.literal("agent_message"),
    author: optional(z.string()),
    recipient: optional(z.string()),
    content: listOf(agentPartSchema),
  }),
  z.object({ type: z.literal("function_call"), ...callFields, arguments: optional(textField) }),
  z.object({ type: z.literal("custom_tool_call"), ...callFields, input: z.string() }),
  z.object({
    type: z.literal(["function_call_output", "custom_tool_call_output"]),
    call_id: optional(z.string()),
    output: contentSchema,
  }),
  z.object({
    type: z.literal("tool_search_call"),
    ...searchFields,
    arguments: z.unknown().optional(),
  }),
  z.object({ type: z.literal("tool_search_output"), ...searchFields, tools: toolsSchema }),
  z.object({ type: z.literal("additional_tools"), tools: toolsSchema }),
  z.object({
    type: z.literal("reasoning"),
    summary: reasoningParts,
    content: reasoningParts,
    encrypted_content: optional(z.string()),
  }),
  z.object({
    type: z.literal("configuration_update"),
    reasoning: optional(z.object({ effort: effortSchema })),
    text: optional(z.object({ format: optional(formatSchema) })),
    tools: optional(toolUpdateSchema),
  }),
  z.object({ type: z.literal("current_time_reminder"), current_time: z.string() }),
  z.object({ type: z.literal("item_reference") }),
]);

export const inputSchema = textOrListOf(z.preprocess(withType, itemSchema), (content) => ({
  role: "user",
  content,
}));

export type Item = z.output<typeof itemSchema>;
export type Format = z.output<typeof formatSchema>;
export type Part = z.output<typeof agentPartSchema>;

/** Messages and references may leave their type out. */
function withType(item: unknown): unknown {
  if (!isJsonObject(item) || item.type) return item;
  return { ...item, type: isReference(item) ? "item_reference" : "message" };
}
