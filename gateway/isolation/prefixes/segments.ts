import type { ChatInput, Message, TextInput } from "../../core/request.ts";
import { textOfTools } from "../public-prompts.ts";

/** One stretch of a prompt. Heads are compared whole, so no text can pass for the start of a turn. */
export interface Segment {
  readonly head: string;
  readonly text: string;
}

/** A prompt up to its first message with an image. Each is made only when it is asked for. */
export function* segmentsOf(input: ChatInput | TextInput, withTools: boolean): Generator<Segment> {
  if (input.kind === "text")
    return yield { head: input.tokenIds ? "ids" : "text", text: input.text };
  if (withTools) yield { head: "tools", text: textOfTools(input.tools) };
  for (const message of input.messages) {
    if (typeof message.content !== "string") return;
    yield { head: headOf(message), text: message.content };
    if (!message.toolCalls?.length) continue;
    const calls = message.toolCalls.map((call) => [call.id, call.name, call.arguments]);
    yield { head: "calls", text: JSON.stringify(calls) };
  }
}

function headOf({ role, name, toolCallId, reasoning }: Message): string {
  const isPlain = (name ?? toolCallId ?? reasoning) === undefined;
  return isPlain ? role : JSON.stringify([role, name, toolCallId, reasoning]);
}

export function hasTools(input: ChatInput | TextInput): boolean {
  return input.kind === "chat" && input.tools.length > 0;
}

/** A start with no tools allows any. Only a rendering can tell where the template puts them. */
export function startsWith(input: ChatInput | TextInput, start: ChatInput | TextInput): boolean {
  const own = segmentsOf(input, hasTools(start));
  return [...segmentsOf(start, hasTools(start))].every(({ head, text }, index, all) => {
    const next = own.next();
    if (next.done || next.value.head !== head) return false;
    return index === all.length - 1 ? next.value.text.startsWith(text) : next.value.text === text;
  });
}
