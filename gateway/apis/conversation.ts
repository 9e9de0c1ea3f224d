// Every chat-like API builds its input here. Templates render keys in the order that they find
// them, so a prompt hits across APIs only if all of them build exactly the same value.
import { z } from "zod";
import type { Limits } from "../../proto/config/limits.ts";
import type {
  ChatInput,
  ContentPart,
  JsonObject,
  Message,
  ResponseFormat,
  Tool,
  ToolCall,
} from "../core/request.ts";
import { joinMessages } from "../core/request.ts";
import { freeObject, invalid, optional } from "./fields.ts";

export const functionSchema = z.object({
  name: z.string().min(1),
  description: optional(z.string()),
  parameters: optional(freeObject),
  strict: optional(z.boolean()),
});

export const schemaFormatFields = z.object({
  name: optional(z.string()),
  description: optional(z.string()),
  schema: freeObject,
  strict: optional(z.boolean()),
});

/** Takes the body unparsed, so that a list that is too long costs no work. */
export function checkCounts(body: JsonObject, messagesField: string, limits: Limits): void {
  const check = (field: string, maxItems: number): void => {
    const list = body[field];
    if (Array.isArray(list) && list.length > maxItems) {
      throw invalid(field, `expected at most ${maxItems} items`);
    }
  };
  check(messagesField, limits.maxMessages);
  check("tools", limits.maxTools);
}

export function chatInput(fields: Omit<ChatInput, "kind">): ChatInput {
  const { tools, toolChoice } = fields;
  const isMissingTool =
    typeof toolChoice === "object"
      ? !tools.some(({ name }) => name === toolChoice.name)
      : toolChoice === "required" && tools.length === 0;
  if (isMissingTool) throw invalid("tool_choice", "asks for a tool that is not in tools");

  return {
    kind: "chat",
    messages: withOneOpeningSystem(fields.messages).map(orderedMessage),
    tools: tools.map(orderedTool),
    toolChoice,
    allowsParallelToolCalls: fields.allowsParallelToolCalls,
    responseFormat: fields.responseFormat,
    reasoningEffort: fields.reasoningEffort,
  };
}

export function schemaFormat(fields: SchemaFormatFields): ResponseFormat {
  const { name = "response", description, schema, strict } = fields;
  return { kind: "schema", name, description, schema, strict };
}

type SchemaFormatFields = Partial<z.output<typeof schemaFormatFields>> &
  Pick<z.output<typeof schemaFormatFields>, "schema">;

/** Text parts are joined, so that they mean exactly what the same text means as a string. */
export function joinParts(parts: readonly ContentPart[]): Message["content"] {
  return parts.every((part) => part.kind === "text")
    ? parts.map(({ text }) => text).join("")
    : parts;
}

/** One assistant message, gathered from the blocks or items that an API splits it into. */
export class AssistantTurn implements Message {
  readonly role = "assistant";
  content = "";
  reasoning = "";
  readonly toolCalls: ToolCall[] = [];
}

/** Many templates take a single system message, and refuse or drop a second. */
function withOneOpeningSystem(messages: readonly Message[]): readonly Message[] {
  const [first, second] = messages;
  if (first?.role !== "system" || second?.role !== "system") return messages;
  const firstTurn = messages.findIndex(({ role }) => role !== "system");
  const opening = firstTurn < 0 ? messages : messages.slice(0, firstTurn);
  return [joinMessages(first, opening), ...messages.slice(opening.length)];
}

function orderedMessage(message: Message): Message {
  const { role, content, name, toolCalls, toolCallId, reasoning } = message;
  return {
    role,
    content,
    name,
    toolCalls: toolCalls?.length ? toolCalls.map(orderedCall) : undefined,
    toolCallId,
    reasoning: reasoning || undefined,
  };
}

function orderedCall(call: ToolCall): ToolCall {
  return { id: call.id, name: call.name, arguments: call.arguments || "{}" };
}

function orderedTool({ name, description, parameters, strict }: Tool): Tool {
  return { name, description, parameters, strict };
}
