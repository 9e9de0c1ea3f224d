import { markAfter, markFirst } from "../../kvcache/marker.ts";
import { type ChatInput, textOf } from "../request.ts";

/** The places in a chat request where a marker can go. */
export type Slot = "afterPublic" | "systemStart" | "userStart";

export const SLOTS: readonly Slot[] = ["afterPublic", "systemStart", "userStart"];

/** The message that holds a slot, or -1 if this request has no such slot. */
export function messageIndexOf({ messages }: ChatInput, slot: Slot): number {
  if (slot !== "userStart") return messages[0]?.role === "system" ? 0 : -1;
  const index = messages.findIndex(({ role }) => role !== "system");
  return messages[index]?.role === "user" ? index : -1;
}

/** For a request that has the slot, and no images. `publicLength` matters to `afterPublic` alone. */
export function withMarker(
  input: ChatInput,
  slot: Slot,
  marker: string,
  publicLength = 0,
): ChatInput {
  const index = messageIndexOf(input, slot);
  const message = input.messages[index];
  if (message === undefined) throw new Error(`the request has no ${slot} slot`);
  const text = textOf(message);
  const content =
    slot === "afterPublic" ? markAfter(marker, text, publicLength) : markFirst(marker, text);
  const messages = input.messages.with(index, Object.assign({}, message, { content }));
  return Object.assign({}, input, { messages });
}
