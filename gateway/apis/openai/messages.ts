import { z } from "zod";
import { unsupported } from "../../core/errors.ts";
import type { ContentPart, Message } from "../../core/request.ts";
import { joinParts } from "../conversation.ts";
import { invalid, listOf, optional } from "../fields.ts";

const partSchema = z.object({
  type: z.string(),
  text: optional(z.string()),
  refusal: optional(z.string()),
  image_url: optional(
    z.object({ url: z.string(), detail: optional(z.enum(["auto", "low", "high"])) }),
  ),
});

const toolCallSchema = z.object({
  id: z.string(),
  function: z.object({ name: z.string(), arguments: optional(z.string()) }),
});

export const messageSchema = z.object({
  role: z.enum(["system", "developer", "user", "assistant", "tool"]),
  content: optional(z.union([z.string(), listOf(partSchema)], "expected text or a list of parts")),
  name: optional(z.string()),
  tool_calls: optional(listOf(toolCallSchema)),
  tool_call_id: optional(z.string()),
  refusal: optional(z.string()),
  reasoning_content: optional(z.string()),
  reasoning: optional(z.string()),
});

type WireMessage = z.output<typeof messageSchema>;

/** Keeps, for each role, only the fields that the API gives it. */
export function messageOf(message: WireMessage, index: number): Message {
  const { name } = message;
  const param = `messages[${index}]`;
  if (message.content === undefined && message.role !== "assistant") {
    throw invalid(`${param}.content`, "this field is required");
  }
  const content = contentOf(message, `${param}.content`);

  switch (message.role) {
    // Some templates silently drop the developer role.
    case "developer":
    case "system":
      return { role: "system", content, name };
    case "user":
      return { role: "user", content, name };
    case "tool":
      return { role: "tool", content, name, toolCallId: message.tool_call_id };
    case "assistant": {
      const toolCalls = message.tool_calls?.map(({ id, function: call }) => ({
        id,
        name: call.name,
        arguments: call.arguments ?? "",
      }));
      const reasoning = message.reasoning_content ?? message.reasoning;
      return { role: "assistant", content, name, toolCalls, reasoning };
    }
  }
}

function contentOf({ role, content, refusal }: WireMessage, param: string): Message["content"] {
  if (!Array.isArray(content)) return content ?? refusal ?? "";
  return joinParts(content.map((part, index) => partOf(part, role, `${param}[${index}]`)));
}

function partOf(part: z.output<typeof partSchema>, role: string, param: string): ContentPart {
  if (part.type === "text" || part.type === "refusal") {
    const text = part[part.type];
    if (text === undefined) throw invalid(`${param}.${part.type}`, "this field is required");
    return { kind: "text", text };
  }
  if (part.type !== "image_url") throw unsupported(`${param}.type`, "must be text or image_url");
  if (role !== "user") throw unsupported(`${param}.image_url`, "belongs in a user message");
  if (!part.image_url) throw invalid(`${param}.image_url`, "this field is required");
  return { kind: "image", ...part.image_url };
}
