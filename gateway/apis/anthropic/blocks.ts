// The blocks of a request.

import { z } from "zod";
import type { Text } from "../../core/raw-text.ts";
import { effortSchema } from "../effort.ts";
import { byType, freeObject, listOf, optional, textField, textOrListOf } from "../fields.ts";
import { toolSchema } from "./tools.ts";

const asTextBlock = (text: Text): object => ({ type: "text", text });

const textBlock = z.object({ type: z.literal("text"), text: textField });

const imageBlock = z.object({
  type: z.literal("image"),
  source: byType([
    z.object({
      type: z.literal("base64"),
      media_type: z.enum(["image/jpeg", "image/png", "image/gif", "image/webp"]),
      data: textField,
    }),
    z.object({ type: z.literal("url"), url: z.string() }),
  ]),
});

const documentBlock = z.object({
  type: z.literal("document"),
  title: optional(z.string()),
  context: optional(z.string()),
  source: byType([
    z.object({ type: z.literal("text"), data: textField }),
    z.object({
      type: z.literal("content"),
      content: textOrListOf(byType([textBlock, imageBlock]), asTextBlock),
    }),
  ]),
});

const toolReference = z.object({ type: z.literal("tool_reference"), tool_name: z.string() });

const contentBlocks = [
  textBlock,
  imageBlock,
  documentBlock,
  toolReference,
  z.object({
    type: z.literal("search_result"),
    title: z.string(),
    source: z.string(),
    content: listOf(textBlock),
  }),
] as const;

const contentBlock = byType(contentBlocks);

const userBlock = byType([
  ...contentBlocks,
  z.object({
    type: z.literal("tool_result"),
    tool_use_id: z.string(),
    content: optional(textOrListOf(contentBlock, asTextBlock)),
    is_error: optional(z.boolean()),
    status: optional(z.string()),
  }),
]);

const toolChange = z.object({
  type: z.literal(["tool_addition", "tool_removal"]),
  tool: byType([
    z.object({ type: z.literal("tool_reference"), name: z.string() }),
    z.object({ type: z.literal("tool_definition"), definition: toolSchema }),
  ]),
});

const assistantBlock = byType([
  textBlock,
  z.object({ type: z.literal("thinking"), thinking: z.string(), signature: optional(z.string()) }),
  z.object({ type: z.literal("tool_use"), id: z.string(), name: z.string(), input: freeObject }),
  z.object({
    type: z.literal("compaction"),
    content: optional(textField),
    tool_changes: optional(listOf(toolChange)),
  }),
]);

const systemBlock = byType([textBlock, toolChange]);

export const systemSchema = textOrListOf(textBlock, asTextBlock);

export const messageSchema = z.discriminatedUnion(
  "role",
  [
    z.object({ role: z.literal("user"), content: textOrListOf(userBlock, asTextBlock) }),
    z.object({ role: z.literal("assistant"), content: textOrListOf(assistantBlock, asTextBlock) }),
    z.object({
      role: z.literal("system"),
      content: optional(textOrListOf(systemBlock, asTextBlock)),
      output_config: optional(z.object({ effort: effortSchema })),
      clear_at: optional(z.string()),
    }),
  ],
  "expected user, assistant or system",
);

export type WireMessage = z.output<typeof messageSchema>;
export type ToolChange = z.output<typeof toolChange>;
export type ContentBlock = z.output<typeof contentBlock>;
