import { commonLength } from "../../kvcache/prefix-cache.ts";
import type { Message__Output as Message } from "../../proto/worker/generated/kvfence/v1/Message.ts";
import { Refusal } from "../../proto/worker/refusal.ts";
import type { Prompt } from "../text/prompt-encoder.ts";

/** A whole prompt that starts with a prefix, and whose first text after that is `filler`. */
type Continuation = (filler: string) => Prompt;

/**
 * The tokens that prompts start with when they start with `prefix`, the usual form first. There are a few,
 * because its last message may be whole or not, and a template may write a turn differently once others follow.
 */
export async function formsOf(
  prefix: Prompt,
  encode: (prompt: Prompt) => Promise<number[]>,
  wanted: "usual" | "all",
): Promise<number[][]> {
  const forms: number[][] = [];
  for (const continuation of continuationsOf(prefix)) {
    try {
      // Two prompts that differ from their first character after the prefix share exactly its tokens.
      const tokens = await encode(continuation("A"));
      forms.push(tokens.slice(0, commonLength(tokens, await encode(continuation("7")))));
    } catch (error) {
      // No request can have a form that the template refuses, or that is longer than the context.
      if (forms.length === 0 || !(error instanceof Refusal)) throw error;
    }
    if (wanted === "usual") break;
  }
  return forms;
}

function continuationsOf(prefix: Prompt): Continuation[] {
  if (prefix.kind === "text") return [(filler) => ({ kind: "text", text: prefix.text + filler })];
  const { messages, tools } = prefix;
  const chat = (...all: Message[]): Prompt => ({ kind: "chat", messages: all, tools });
  const last = messages.at(-1);
  const whole: Continuation = (filler) => chat(...messages, ...turnsAfter(last, filler));
  const later: Continuation = (filler) =>
    chat(...messages, ...turnsAfter(last, filler), turn("assistant", "B"), turn("user", "C"));
  if (last === undefined) return [whole, later];

  const goesOn: Continuation = (filler) => {
    const longer = { ...last, content: last.content + filler };
    const rest = isForModel(last) ? [] : turnsAfter(last, "B");
    return chat(...messages.slice(0, -1), longer, ...rest);
  };
  return isForModel(last) ? [goesOn, whole] : [whole, goesOn, later];
}

/** Whether the model answers it. */
function isForModel({ role }: Message): boolean {
  return role === "user" || role === "tool";
}

/** The fewest turns after which the model would answer again. */
function turnsAfter(last: Message | undefined, filler: string): Message[] {
  if (last !== undefined && isForModel(last)) return [turn("assistant", filler), turn("user", "B")];
  const results = last?.toolCalls.map(({ id }) => ({ ...turn("tool", filler), toolCallId: id }));
  return results?.length ? results : [turn("user", filler)];
}

function turn(role: string, content: string): Message {
  return { role, content, toolCalls: [] };
}
