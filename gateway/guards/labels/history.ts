import type { Message, ToolCall } from "../../core/request.ts";
import { join, type Label, UNTRACED_LABEL } from "./label.ts";

/** A message in a request, with its label. */
export interface Passage {
  readonly message: Message;
  /** The call that it answers, if any. Several if one reply gave them the same id. */
  readonly calls: readonly ToolCall[];
  /** Results with one entry of a policy share the very same object. */
  readonly label: Label;
  /** For a user turn, whose words may have been a model's first. */
  readonly isPersons?: (value: string | number) => boolean;
}

interface Origin {
  readonly turn: Message;
  readonly calls: ToolCall[];
  label: Label;
}

/** Some engines number each reply's calls afresh, so a result answers the latest call with its id. */
export function traceResults(
  messages: readonly Message[],
  labellerOf: (name: string) => (args: string) => Label,
): Passage[] {
  const labellers = new Map<string, (args: string) => Label>();
  const origins = new Map<string | undefined, Origin>();
  const results: Passage[] = [];
  for (const message of messages) {
    for (const call of message.toolCalls ?? []) {
      const labeller = labellers.get(call.name) ?? labellerOf(call.name);
      labellers.set(call.name, labeller);
      const label = labeller(call.arguments);
      const twin = origins.get(call.id);
      if (twin?.turn === message) {
        twin.calls.push(call);
        twin.label = join(twin.label, label);
      } else {
        origins.set(call.id, { turn: message, calls: [call], label });
      }
    }
    if (message.role !== "tool" && message.relayedFrom !== "tool") continue;
    const { calls = [], label = UNTRACED_LABEL } = origins.get(message.toolCallId) ?? {};
    results.push({ message, calls, label });
  }
  return results;
}
