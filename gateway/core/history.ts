import { type DraftMessage, type Message, textOf } from "./request.ts";

/** Whose words stand at which index of a conversation's messages. */
export interface Place {
  readonly role: Message["role"];
  readonly index: number;
}

/**
 * Tells a conversation's history from its newest turn. Clients send their history on every turn, so
 * a refusal of something in it would end the conversation for good.
 */
export function historyOf(messages: readonly DraftMessage[]): (place: Place) => boolean {
  // A final assistant message is the start of the reply, and has answered nothing.
  const lastReply = messages.findLastIndex(
    ({ role }, index) => role === "assistant" && index < messages.length - 1,
  );
  const lastPrompt = messages.findLastIndex(isPrompt);
  return ({ role, index }) => {
    if (role === "system") return false;
    // An agent cannot take back a result that was refused. Its user's next message makes it history.
    return index <= (role === "user" ? lastReply : Math.max(lastReply, lastPrompt));
  };
}

/** Claude Code and opencode send reminders of their own beside a tool's result, as the user's words. */
function isPrompt(message: DraftMessage): boolean {
  if (message.role !== "user" || message.relayedFrom) return false;
  const text = textOf(message).trim();
  return !(text.startsWith("<system-reminder>") && text.endsWith("</system-reminder>"));
}
