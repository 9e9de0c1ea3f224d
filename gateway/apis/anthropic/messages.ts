import { z } from "zod";
import type { ContentPart, Message } from "../../core/request.ts";
import { AssistantTurn, joinParts } from "../conversation.ts";
import { freeObject, optional, textOrListOf } from "../fields.ts";

// These schemas drop `cache_control`. Only the operator decides what is shared.
const textBlock = z.object({
  type: z.literal("text", "only text is supported here"),
  text: z.string(),
});

const imageBlock = z.object({
  type: z.literal("image"),
  source: z.discriminatedUnion(
    "type",
    [
      z.object({
        type: z.literal("base64"),
        media_type: z.enum(["image/jpeg", "image/png", "image/gif", "image/webp"]),
        data: z.string(),
      }),
      z.object({ type: z.literal("url"), url: z.string() }),
    ],
    "expected base64 or url, since the gateway stores no files",
  ),
});

const asTextBlock = (text: string): object => ({ type: "text", text });

export const textContent = textOrListOf(textBlock, asTextBlock).transform((blocks) =>
  blocks.map(({ text }) => text).join(""),
);

const userBlock = z.discriminatedUnion(
  "type",
  [
    textBlock,
    imageBlock,
    z.object({
      type: z.literal("tool_result"),
      tool_use_id: z.string(),
      content: optional(textContent),
    }),
  ],
  "expected text, image or tool_result",
);

const assistantBlock = z.discriminatedUnion(
  "type",
  [
    textBlock,
    z.object({ type: z.literal("thinking"), thinking: z.string() }),
    z.object({ type: z.literal("redacted_thinking") }),
    z.object({ type: z.literal("tool_use"), id: z.string(), name: z.string(), input: freeObject }),
  ],
  "expected text, thinking or tool_use",
);

export const messageSchema = z.discriminatedUnion(
  "role",
  [
    z.object({ role: z.literal("user"), content: textOrListOf(userBlock, asTextBlock) }),
    z.object({ role: z.literal("assistant"), content: textOrListOf(assistantBlock, asTextBlock) }),
    z.object({ role: z.literal("system"), content: textContent }),
  ],
  "expected user, assistant or system",
);

export function messagesOf(message: z.output<typeof messageSchema>): Message[] {
  if (message.role === "user") return userMessages(message.content);
  if (message.role === "assistant") return [assistantMessage(message.content)];
  return [message];
}

/** Each tool result is a message of its own. They come first, next to the calls that they answer. */
function userMessages(blocks: readonly z.output<typeof userBlock>[]): Message[] {
  const results: Message[] = [];
  const parts: ContentPart[] = [];
  for (const block of blocks) {
    if (block.type === "text") parts.push({ kind: "text", text: block.text });
    else if (block.type === "image") parts.push({ kind: "image", url: urlOf(block) });
    else
      results.push({ role: "tool", content: block.content ?? "", toolCallId: block.tool_use_id });
  }
  if (results.length > 0 && parts.length === 0) return results;
  return [...results, { role: "user", content: joinParts(parts) }];
}

function assistantMessage(blocks: readonly z.output<typeof assistantBlock>[]): Message {
  const turn = new AssistantTurn();
  for (const block of blocks) {
    if (block.type === "text") turn.content += block.text;
    if (block.type === "thinking") turn.reasoning += block.thinking;
    if (block.type === "tool_use") {
      const { id, name, input } = block;
      turn.toolCalls.push({ id, name, arguments: JSON.stringify(input) });
    }
  }
  return turn;
}

function urlOf({ source }: z.output<typeof imageBlock>): string {
  return source.type === "url" ? source.url : `data:${source.media_type};base64,${source.data}`;
}
