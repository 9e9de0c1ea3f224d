import { markAfter, markerOf, markFirst } from "../../../../../kvcache/marker.ts";
import { type ChatInput, textOf } from "../../../../core/request.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import { toolPrefixOf, withFirstToolPrefixed } from "../base/tags.ts";

/** The positions in a chat request where a marker can go. */
export type Position =
  /** In the system message, straight after its registered text. */
  | "afterPublic"
  | "systemStart"
  /** At the start of the first turn, if that is the user's. */
  | "userStart"
  /** In a system message of its own, which replaces any that the template would supply. */
  | "newSystem"
  /** At the start of the first tool's name, for templates that write tools before all else. */
  | "toolName";

/** A position for the marker: after a public prompt, or with none, before all of the caller's text. */
export interface Marking {
  readonly position: Position;
  readonly prompt?: Pick<PublicPrompt, "name" | "text" | "tenant">;
}

export function hasPosition({ messages, tools }: ChatInput, position: Position): boolean {
  const hasSystem = messages[0]?.role === "system";
  switch (position) {
    case "afterPublic":
    case "systemStart":
      return hasSystem;
    case "userStart":
      return messages[hasSystem ? 1 : 0]?.role === "user";
    case "newSystem":
      return !hasSystem;
    case "toolName":
      return tools.length > 0;
  }
}

/** For a request that has the position, and no images. */
export function markedAt(
  input: ChatInput,
  { position, prompt }: Marking,
  marker: string,
  { secret, hasSalt }: { readonly secret: string; readonly hasSalt: boolean },
): ChatInput {
  if (prompt === undefined) return withMarker(input, position, marker);
  // A client's final line break would otherwise precede the marker, and is not registered.
  const trimmed = position === "userStart" ? withText(input, 0, (text) => text.trimEnd()) : input;
  const marked = withMarker(trimmed, position, marker, prompt.text.length);
  // With no salt to give a tenant's prompt a partition of its own, a second marker does.
  if (hasSalt || prompt.tenant === undefined) return marked;
  return withMarker(marked, "systemStart", markerOf(secret, ["tenant", prompt.tenant]));
}

export function withMarker(
  input: ChatInput,
  position: Position,
  marker: string,
  publicLength = 0,
): ChatInput {
  const markStart = (text: string): string => markFirst(marker, text);
  switch (position) {
    case "afterPublic":
      return withText(input, 0, (text) => markAfter(marker, text, publicLength));
    case "systemStart":
      return withText(input, 0, markStart);
    case "userStart":
      return withText(input, hasPosition(input, "systemStart") ? 1 : 0, markStart);
    case "newSystem":
      return {
        ...input,
        messages: [{ role: "system", content: markStart("") }, ...input.messages],
      };
    case "toolName":
      return withFirstToolPrefixed(input, toolPrefixOf(marker));
  }
}

function withText(input: ChatInput, index: number, change: (text: string) => string): ChatInput {
  const message = input.messages[index];
  if (message === undefined) throw new Error("the request has no such message");
  const content = change(textOf(message));
  const messages = input.messages.with(index, Object.assign({}, message, { content }));
  return Object.assign({}, input, { messages });
}
