import { z } from "zod";
import { joinParts, omissionNote } from "../../core/images.ts";
import type { ContentPart, Dropped, Message, ToolCall } from "../../core/request.ts";
import { imageDetail, userTurn } from "../conversation.ts";
import { invalid, listOf, optional } from "../fields.ts";
import { customArguments } from "../tool-catalog.ts";

/** The older form of calls has no ids. Mistral's templates insist on nine characters. */
const FUNCTION_CALL_ID = "function0";

const MAX_TYPE_LENGTH = 64;

const partSchema = z.object({
  type: z.string(),
  text: optional(z.string()),
  refusal: optional(z.string()),
  image_url: optional(z.object({ url: z.string(), detail: imageDetail })),
});

const functionCallSchema = z.object({ name: z.string(), arguments: optional(z.string()) });

const toolCallSchema = z.object({
  id: z.string(),
  function: optional(functionCallSchema),
  custom: optional(z.object({ name: z.string(), input: z.string() })),
});

export const messageSchema = z.object({
  role: z.enum(["system", "developer", "user", "assistant", "tool", "function"]),
  content: optional(z.union([z.string(), listOf(partSchema)], "expected text or a list of parts")),
  name: optional(z.string()),
  tool_calls: optional(listOf(toolCallSchema)),
  function_call: optional(functionCallSchema),
  tool_call_id: optional(z.string()),
  refusal: optional(z.string()),
  reasoning_content: optional(z.string()),
  reasoning: optional(z.string()),
});

type WireMessage = z.output<typeof messageSchema>;

/** Keeps, for each role, only the fields that the API gives it. */
export function messageOf(message: WireMessage, index: number, dropped: Dropped): Message {
  const { role, name } = message;
  const param = `messages[${index}]`;
  if (message.content === undefined && role !== "assistant" && role !== "function") {
    throw invalid(`${param}.content`, "this field is required");
  }
  const content = contentOf(message, `${param}.content`, dropped);

  switch (role) {
    // Some templates silently drop the developer role.
    case "developer":
    case "system":
      return { role: "system", content, name };
    case "user": {
      const parts = Array.isArray(message.content) ? message.content : [];
      return { ...userTurn(content, parts, "text"), name };
    }
    case "tool":
      return { role: "tool", content, name, toolCallId: message.tool_call_id };
    case "function":
      return { role: "tool", content, name, toolCallId: FUNCTION_CALL_ID };
    case "assistant": {
      const reasoning = message.reasoning_content ?? message.reasoning;
      return { role: "assistant", content, name, toolCalls: callsOf(message, param), reasoning };
    }
  }
}

function callsOf({ tool_calls, function_call }: WireMessage, param: string): ToolCall[] {
  const older = { id: FUNCTION_CALL_ID, function: function_call, custom: undefined };
  return (tool_calls ?? (function_call ? [older] : [])).map(
    ({ id, function: call, custom }, index) => {
      if (call) return { id, name: call.name, arguments: call.arguments ?? "" };
      if (custom) return { id, name: custom.name, arguments: customArguments(custom.input) };
      throw invalid(`${param}.tool_calls[${index}].function`, "this field is required");
    },
  );
}

function contentOf(
  { content, refusal }: WireMessage,
  param: string,
  dropped: Dropped,
): Message["content"] {
  if (!Array.isArray(content)) return content ?? refusal ?? "";
  return joinParts(content.map((part, index) => partOf(part, `${param}[${index}]`, dropped)));
}

function partOf(part: z.output<typeof partSchema>, param: string, dropped: Dropped): ContentPart {
  if (part.type === "text" || part.type === "refusal") {
    const text = part[part.type];
    if (text === undefined) throw invalid(`${param}.${part.type}`, "this field is required");
    return { kind: "text", text };
  }
  if (part.type !== "image_url") {
    dropped.add(`content.${part.type.slice(0, MAX_TYPE_LENGTH)}`);
    return omissionNote("An attachment");
  }
  if (!part.image_url) throw invalid(`${param}.image_url`, "this field is required");
  return { kind: "image", ...part.image_url };
}
