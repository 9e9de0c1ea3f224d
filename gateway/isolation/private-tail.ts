import { type ChatInput, joinMessages, type Message, textOf } from "../core/request.ts";

/**
 * Moves all that follows a registered text in the system message to the start of the first user turn.
 * Templates that write tools after the system text then write them before anything private.
 */
export function withTailInUserTurn(input: ChatInput, publicText: string): ChatInput {
  const [system, next, ...rest] = input.messages;
  if (system === undefined) return input;
  const content = textOf(system).slice(publicText.length).trim();
  const tail: Message[] = content === "" ? [] : [{ role: "user", content }];
  const turns =
    next?.role === "user" ? [joinMessages(next, [...tail, next])] : [...tail, next ?? []];
  return { ...input, messages: [{ ...system, content: publicText }, ...turns.flat(), ...rest] };
}
