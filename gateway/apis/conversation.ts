// Every chat-like API builds its input here. Templates render keys in the order that they find
// them, so a prompt hits across APIs only if all of them build exactly the same value.

import { z } from "zod";
import type { Limits } from "../../proto/config/limits.ts";
import { isJsonObject, parseJson } from "../../proto/support/json.ts";
import { joinTexts, RawText, type Text, TextHolder } from "../core/raw-text.ts";
import type {
  ChatInput,
  DraftCall,
  DraftMessage,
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
  schema: optional(freeObject),
  strict: optional(z.boolean()),
});

export const imageDetail = optional(
  z
    .enum(["auto", "low", "high", "original"])
    .transform((detail) => (detail === "original" ? "high" : detail)),
);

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

export interface DraftChat extends Omit<ChatInput, "kind" | "messages"> {
  readonly messages: readonly DraftMessage[];
}

export function chatInput(
  fields: DraftChat,
  limits: Limits,
  messagesField = "messages",
): ChatInput {
  const { messages, tools, toolChoice } = fields;
  // One message can hold any number of tool results, and one namespace any number of tools.
  checkCounts({ [messagesField]: messages, tools }, messagesField, limits);
  const isMissingTool =
    typeof toolChoice === "object"
      ? !tools.some(({ name }) => name === toolChoice.name)
      : toolChoice === "required" && tools.length === 0;
  if (isMissingTool) throw invalid("tool_choice", "asks for a tool that is not in tools");

  return {
    kind: "chat",
    messages: withOneOpeningSystem(messages.map(orderedMessage)),
    tools: tools.map(orderedTool),
    toolChoice,
    allowsParallelToolCalls: fields.allowsParallelToolCalls,
    responseFormat: fields.responseFormat,
    reasoningEffort: fields.reasoningEffort,
    continuesLast: fields.continuesLast,
    opensNoTurn: fields.opensNoTurn,
  };
}

export function schemaFormat(fields: Partial<z.output<typeof schemaFormatFields>>): ResponseFormat {
  const { name = "response", description, schema, strict } = fields;
  if (schema === undefined && !description) return { kind: "json" };
  return { kind: "schema", name, description, schema: schema ?? { type: "object" }, strict };
}

/** A user turn. Only its parts of the API's plain `textType` can be what a person has typed. */
export function userTurn(
  content: DraftMessage["content"],
  parts: readonly { readonly type: string; readonly text?: Text }[],
  textType: string,
  name?: string,
): DraftMessage {
  if (parts.every(({ type }) => type === textType)) return { role: "user", content, name };
  const ownText = parts.map(({ type, text }) => (type === textType ? text : "\n")).join("");
  return { role: "user", content, name, ownText };
}

/** One assistant message, gathered from the blocks or items that an API splits it into. */
export class AssistantTurn implements DraftMessage {
  readonly role = "assistant";
  readonly texts: Text[] = [];
  reasoning = "";
  readonly toolCalls: DraftCall[] = [];

  get content(): Text {
    return joinTexts(this.texts);
  }
}

/** Many templates take a single system message, and refuse or drop a second. */
function withOneOpeningSystem(messages: readonly Message[]): readonly Message[] {
  const [first, second] = messages;
  if (first?.role !== "system" || second?.role !== "system") return messages;
  const firstTurn = messages.findIndex(({ role }) => role !== "system");
  const opening = firstTurn < 0 ? messages : messages.slice(0, firstTurn);
  return [joinMessages(first, opening), ...messages.slice(opening.length)];
}

function orderedMessage(message: DraftMessage): Message {
  const { role, content, name, toolCallId, relayedFrom, ownText } = message;
  const toolCalls = message.toolCalls?.length ? message.toolCalls.map(orderedCall) : undefined;
  const reasoning = message.reasoning || undefined;
  if (content instanceof RawText) {
    const others = { role, name, toolCalls, toolCallId, reasoning, relayedFrom, ownText };
    return TextHolder.of(others, "content", content);
  }
  return { role, content, name, toolCalls, toolCallId, reasoning, relayedFrom, ownText };
}

function orderedCall({ id, name, arguments: given }: DraftCall): ToolCall {
  const text = objectText(given);
  if (text instanceof RawText) return TextHolder.of({ id, name }, "arguments", text);
  return { id, name, arguments: text };
}

/** Engines parse earlier calls, and would refuse every later turn for one that the model had botched. */
function objectText(given: Text): Text {
  const text = given.toString();
  if (text.trim() === "") return "{}";
  return isJsonObject(parseJson(text)) ? given : JSON.stringify({ invalid_arguments: text });
}

function orderedTool({ name, description, parameters, strict }: Tool): Tool {
  return { name, description, parameters, strict };
}
