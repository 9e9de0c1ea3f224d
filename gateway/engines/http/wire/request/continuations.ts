// The gateway's own requests that start with a prefix. All that follows the prefix is fixed filler.

import { type ChatInput, type Message, type TextInput, textOf } from "../../../../core/request.ts";
import { FILLERS, fillerToolRound } from "./own-requests.ts";

/**
 * The ways in which a request can go on from a prefix. Its last message is longer; a new turn follows
 * it; or the conversation has reached a later turn or a tool's result, for which templates move things about.
 */
const CONTINUATIONS = ["sameMessage", "newTurn", "history", "toolResult"] as const;

export type Continuation = (typeof CONTINUATIONS)[number];

/** Those that give different requests. A text completion can only grow longer. */
export function continuationsOf(prefix: ChatInput | TextInput): readonly Continuation[] {
  if (prefix.kind === "text") return ["sameMessage"];
  return CONTINUATIONS.filter((each) => each !== "toolResult" || prefix.tools.length > 0);
}

/** A whole request, whose roles alternate if the prefix's do. Under `sameMessage` nothing parts the filler from the prefix. */
export function continued<Input extends ChatInput | TextInput>(
  prefix: Input,
  how: Continuation,
  filler: string = FILLERS[0],
): Input {
  if (prefix.kind === "text") return { ...prefix, text: prefix.text + filler };
  return { ...prefix, messages: continuedMessages(prefix, how, filler) };
}

function continuedMessages(prefix: ChatInput, how: Continuation, filler: string): Message[] {
  const say = (role: Message["role"]): Message => ({ role, content: filler });
  const messages = [...prefix.messages];
  if (how === "sameMessage") {
    // After tools alone, what goes on is the system text.
    const last = messages.pop() ?? { role: "system", content: "" };
    messages.push({ ...last, content: textOf(last) + filler });
  }

  const results = unansweredCalls(messages).map((toolCallId) => ({ ...say("tool"), toolCallId }));
  messages.push(...results);
  const lastRole = messages.at(-1)?.role;
  if (lastRole !== "user" && lastRole !== "tool") messages.push(say("user"));
  else if (how !== "sameMessage" && results.length === 0) {
    if (how === "toolResult") return [...messages, ...fillerToolRound(prefix.tools, filler)];
    messages.push(say("assistant"), say("user"));
  }

  if (how === "history") messages.push(say("assistant"), say("user"));
  if (how === "toolResult") messages.push(...fillerToolRound(prefix.tools, filler));
  return messages;
}

/** The ids of the last calls that have no result yet. Strict templates want one for each. */
function unansweredCalls(messages: readonly Message[]): string[] {
  const callerIndex = messages.findLastIndex(({ role }) => role !== "tool");
  const answered = new Set(messages.slice(callerIndex + 1).map(({ toolCallId }) => toolCallId));
  const calls = messages[callerIndex]?.toolCalls ?? [];
  return calls.map(({ id }) => id).filter((id) => !answered.has(id));
}
