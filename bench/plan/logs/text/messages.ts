import { crc32 } from "node:zlib";
import { isObject, type Row, unpacked } from "../../../rows/row.ts";

/** Real content nests two or three deep. */
const MAX_DEPTH = 8;
/** Templates drop these from earlier turns. */
const REASONING_TYPES = new Set<unknown>(["thinking", "redacted_thinking", "reasoning"]);

export interface Message {
  readonly role: string;
  readonly text: string;
}

/**
 * The prompt in a body of Chat Completions, Completions, Responses or Anthropic's Messages. Tools
 * follow the system message, as in the gateway's own trace. Empty if the body does not show it all.
 */
export function promptIn(body: Row): Message[] {
  if (body.firstFilled(["previous_response_id", "conversation"]) && !body.has("messages"))
    return [];
  const column = body.firstFilled(["messages", "input", "prompt"]);
  const messages = messagesIn(column && body.value(column));
  if (messages.length === 0) return [];
  const system = textOf(body.value("system") ?? body.value("instructions"));
  if (system !== "") messages.unshift({ role: "system", text: system });
  const tools = body.value("tools");
  if (Array.isArray(tools) && tools.length > 0) {
    const text = tools.map(definitionOf).join("\n");
    messages.splice(messages[0]?.role === "system" ? 1 : 0, 0, { role: "tools", text });
  }
  return messages;
}

/** From a list of messages, which may be kept as JSON text, or from one plain prompt. */
export function messagesIn(value: unknown): Message[] {
  const list = unpacked(value);
  if (!Array.isArray(list)) {
    const isPrompt = typeof value === "string" && value !== "{}";
    return isPrompt ? [{ role: "user", text: value }] : [];
  }
  const messages: Message[] = [];
  for (const item of list) {
    const role = roleOf(item);
    // Responses splits one assistant turn into several items.
    const before = role === "assistant" && messages.at(-1)?.role === role && messages.pop();
    messages.push({ role, text: (before ? before.text : "") + textOf(item) });
  }
  return messages;
}

/** As a later request would repeat it. */
export function replyIn(response: Row): string {
  const column = response.firstFilled(["choices.0.message", "choices.0.text", "output", "content"]);
  return textOf(column && response.value(column));
}

function roleOf(item: unknown): string {
  if (!isObject(item)) return "user";
  if (item.role === "developer") return "system";
  if (typeof item.role === "string") return item.role;
  const isModels = item.type === "function_call" || item.type === "reasoning";
  return isModels ? "assistant" : "tool";
}

/** Leaves out what changes between turns without changing the prompt, such as `cache_control`. */
function textOf(content: unknown, depth = 0): string {
  if (typeof content === "string") return content;
  if (typeof content === "number") return `${content} `;
  if (!isObject(content) || depth > MAX_DEPTH || REASONING_TYPES.has(content.type)) return "";
  if (Array.isArray(content)) return content.map((item) => textOf(item, depth + 1)).join("");
  if (content.type === "tool_use") return JSON.stringify(content.input) ?? "";
  const inner = content.text ?? content.content ?? content.output ?? content.function;
  const pieces = [inner, content.arguments, content.tool_calls];
  if ("role" in content || pieces.some((piece) => piece !== undefined))
    return pieces.map((piece) => textOf(piece, depth + 1)).join("");
  // An image or a file: its bytes say nothing of its tokens, but must tell it from another.
  return String(crc32(definitionOf(content)));
}

function definitionOf(value: unknown): string {
  return JSON.stringify(isObject(value) ? { ...value, cache_control: undefined } : value);
}
