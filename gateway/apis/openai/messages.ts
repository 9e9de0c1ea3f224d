import { z } from "zod";
import { imagePart, joinParts, omissionNote } from "../../core/images.ts";
import { isText } from "../../core/raw-text.ts";
import type { DraftCall, DraftMessage, DraftPart } from "../../core/request.ts";
import { imageDetail, userTurn } from "../conversation.ts";
import { byType, invalid, listOf, optional, textField } from "../fields.ts";
import type { Omissions } from "../omissions.ts";
import { customArguments } from "../tool-catalog.ts";

/** The older form of calls has no ids. Mistral's templates insist on nine characters. */
const FUNCTION_CALL_ID = "function0";

/** Templates write these for no other role. */
const ASSISTANT_FIELDS = [
  "tool_calls",
  "function_call",
  "refusal",
  "reasoning_content",
  "reasoning",
] as const;

const knownPart = z.object({
  type: z.literal(["text", "refusal", "image_url"]),
  text: optional(textField),
  refusal: optional(z.string()),
  image_url: optional(z.object({ url: textField, detail: imageDetail })),
});

const partSchema = byType([knownPart]);

const functionCallSchema = z.object({ name: z.string(), arguments: optional(textField) });

const toolCallSchema = z.object({
  id: z.string(),
  function: optional(functionCallSchema),
  custom: optional(z.object({ name: z.string(), input: z.string() })),
});

export const messageSchema = z.object({
  role: z.enum(["system", "developer", "user", "assistant", "tool", "function"]),
  content: optional(z.union([textField, listOf(partSchema)], "expected text or a list of parts")),
  name: optional(z.string()),
  tool_calls: optional(listOf(toolCallSchema)),
  function_call: optional(functionCallSchema),
  tool_call_id: optional(z.string()),
  refusal: optional(z.string()),
  reasoning_content: optional(z.string()),
  reasoning: optional(z.string()),
});

type WireMessage = z.output<typeof messageSchema>;

/** Some templates silently drop the developer role. */
const ROLES = {
  system: "system",
  developer: "system",
  user: "user",
  assistant: "assistant",
  tool: "tool",
  function: "tool",
} as const;

/** Keeps, for each role, only the fields that the API gives it. */
export function messageOf(message: WireMessage, index: number, omissions: Omissions): DraftMessage {
  const { role, name } = message;
  const param = `messages[${index}]`;
  if (message.content === undefined && role !== "assistant" && role !== "function") {
    throw invalid(`${param}.content`, "this field is required");
  }
  const omit = (what: string): void => omissions.add(what, { role: ROLES[role], index });
  const content = contentOf(message, `${param}.content`, omit);
  for (const field of unusedFieldsOf(message)) omit(`messages.${field}`);

  switch (role) {
    case "developer":
    case "system":
      return { role: "system", content, name };
    case "user": {
      const parts = Array.isArray(message.content) ? message.content : [];
      return userTurn(content, parts, "text", name);
    }
    case "tool":
      return { role: "tool", content, name, toolCallId: message.tool_call_id };
    case "function":
      return { role: "tool", content, name, toolCallId: FUNCTION_CALL_ID };
    case "assistant": {
      const reasoning = message.reasoning_content || message.reasoning;
      return { role: "assistant", content, name, toolCalls: callsOf(message, param), reasoning };
    }
  }
}

/** Those that belong to another role, or that another field of the message overrides. */
function unusedFieldsOf(message: WireMessage): string[] {
  if (message.role !== "assistant") {
    return ASSISTANT_FIELDS.filter((field) => {
      const value = message[field];
      return Array.isArray(value) ? value.length > 0 : Boolean(value);
    });
  }
  const { content, refusal, tool_calls, function_call, reasoning_content, reasoning } = message;
  const unused: string[] = [];
  if (refusal && content?.length) unused.push("refusal");
  if (function_call && tool_calls?.length) unused.push("function_call");
  if (reasoning && reasoning_content && reasoning !== reasoning_content) unused.push("reasoning");
  return unused;
}

function callsOf({ tool_calls, function_call }: WireMessage, param: string): DraftCall[] {
  const older = { id: FUNCTION_CALL_ID, function: function_call, custom: undefined };
  return (function_call && !tool_calls?.length ? [older] : (tool_calls ?? [])).map(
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
  omit: (name: string) => void,
): DraftMessage["content"] {
  if (!content?.length) return refusal ?? "";
  if (isText(content)) return content;
  return joinParts(content.map((part, index) => partOf(part, `${param}[${index}]`, omit)));
}

function partOf(
  part: z.output<typeof partSchema>,
  param: string,
  omit: (name: string) => void,
): DraftPart {
  if (part.type === "text" || part.type === "refusal") {
    const text = part[part.type];
    if (text === undefined) throw invalid(`${param}.${part.type}`, "this field is required");
    return { kind: "text", text };
  }
  if (part.type === "other") {
    omit(`content.${part.sentType}`);
    return omissionNote("An attachment");
  }
  if (!part.image_url) throw invalid(`${param}.image_url`, "this field is required");
  const { url, ...fields } = part.image_url;
  return imagePart(url, fields);
}
