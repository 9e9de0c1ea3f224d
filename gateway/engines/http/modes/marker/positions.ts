import type { Field } from "../../../../../kvcache/derive.ts";
import { markAfter, markerOf, markFirst } from "../../../../../kvcache/marker.ts";
import { type ChatInput, textOf } from "../../../../core/request.ts";
import type { Prefix } from "../../../../isolation/prefixes/prefix.ts";
import { canCutAt } from "../../../../isolation/private-tail.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import { toolPrefixOf, withToolPrefixed } from "../base/tags.ts";

/** The positions in a chat request where a marker can go. */
export type Position =
  /** In the system message, straight after its registered text. */
  | "afterPublic"
  /** In a prefix's last message, straight after its registered text. */
  | "afterPrefix"
  /** At the start of the message that follows a prefix. */
  | "nextTurn"
  | "systemStart"
  /** At the start of the first turn, if that is the user's. */
  | "userStart"
  /** In a system message of its own, which replaces any that the template would supply. */
  | "newSystem"
  /** At the start of the name of the first tool that is not registered. */
  | "toolName";

export type ChatPrefix = Prefix & { readonly input: ChatInput };

/** A position for the marker: after a public prompt or a prefix, or with neither, before all of the caller's text. */
export interface Marking {
  readonly position: Position;
  readonly prompt?: Pick<PublicPrompt, "name" | "text" | "tenant">;
  readonly prefix?: ChatPrefix;
  /** How many registered tools precede `toolName`. */
  readonly toolIndex?: number;
  /** Present on every prefix but those that everyone may read. */
  readonly enclosure?: Enclosure;
}

/** What keeps a prefix's text from all but its readers, as a domain's own is kept from other domains. */
export interface Enclosure {
  readonly owner: readonly Field[];
  /** Where the owner's marker goes. With none, the owner has a salt. */
  readonly marking?: Marking;
}

/** A last line such as `Question: `, which a reader's text completes. */
const LEAD_IN = /\n[^\n]{0,80}[: ]$/;

export function hasPosition({ messages, tools }: ChatInput, marking: Marking): boolean {
  const hasSystem = messages[0]?.role === "system";
  const prefixLength = marking.prefix?.input.messages.length ?? 0;
  // A marker in the assistant's mouth would be taken for an example, or be continued.
  const isMarkable = (index: number): boolean =>
    (messages[index]?.role ?? "assistant") !== "assistant";
  switch (marking.position) {
    case "afterPublic":
    case "systemStart":
      return hasSystem;
    case "afterPrefix":
      return isMarkable(prefixLength - 1);
    case "nextTurn":
      return isMarkable(prefixLength);
    case "userStart":
      return messages[hasSystem ? 1 : 0]?.role === "user";
    case "newSystem":
      return !hasSystem;
    case "toolName":
      return tools.length > (marking.toolIndex ?? 0);
  }
}

/** Whether a marker there could come before all private text, and would not split a sentence. */
export function suits(input: ChatInput, marking: Marking): boolean {
  const { position, prompt, prefix, enclosure } = marking;
  if (!hasPosition(input, marking)) return false;
  if (enclosure?.marking && !suits(input, enclosure.marking)) return false;
  if (prompt && position === "userStart") return textAt(input, 0).trimEnd() === prompt.text;
  if (prompt && position === "afterPublic") return canCutAt(textAt(input, 0), prompt.text.length);
  if (prefix === undefined) return true;

  const lastIndex = prefix.input.messages.length - 1;
  const text = textAt(input, lastIndex);
  if (position === "afterPrefix") return canCutAt(text, cutOf(prefix));
  return text.trimEnd() === textAt(prefix.input, lastIndex).trimEnd();
}

/** For a request that has the position, and no images. */
export function markedAt(
  input: ChatInput,
  marking: Marking,
  marker: string,
  scope: { readonly secret: string; readonly hasSalt: boolean },
): ChatInput {
  const { position, prompt, enclosure } = marking;
  // A client's final line break would otherwise precede the marker, and is not registered.
  const trims = prompt !== undefined && position === "userStart";
  const trimmed = trims ? withText(input, 0, (text) => text.trimEnd()) : input;
  const marked = withMarker(trimmed, marking, marker);
  // The later marker goes in first, so that neither moves the other's position.
  if (enclosure?.marking) {
    return markedAt(marked, enclosure.marking, markerOf(scope.secret, enclosure.owner), scope);
  }
  // With no salt to give a tenant's prompt a partition of its own, a second marker does.
  if (scope.hasSalt || prompt?.tenant === undefined) return marked;
  const tenantMarker = markerOf(scope.secret, ["tenant", prompt.tenant]);
  return withMarker(marked, { position: "systemStart" }, tenantMarker);
}

/** What `markedAt` adds to tools' names, outermost first. */
export function toolPrefixesOf(marking: Marking, marker: string, secret: string): string[] {
  const { position, enclosure } = marking;
  const outer = enclosure?.marking
    ? toolPrefixesOf(enclosure.marking, markerOf(secret, enclosure.owner), secret)
    : [];
  return position === "toolName" ? [...outer, toolPrefixOf(marker)] : outer;
}

export function withMarker(input: ChatInput, marking: Marking, marker: string): ChatInput {
  const { position, prompt, prefix, toolIndex } = marking;
  const prefixLength = prefix?.input.messages.length ?? 0;
  const markStart = (text: string): string => markFirst(marker, text);
  const markEnd = (text: string): string =>
    markAfter(marker, text, prefix ? cutOf(prefix) : (prompt?.text.length ?? 0));
  switch (position) {
    case "afterPublic":
      return withText(input, 0, markEnd);
    case "afterPrefix":
      return withText(input, prefixLength - 1, markEnd);
    case "nextTurn":
      return withText(input, prefixLength, markStart);
    case "systemStart":
      return withText(input, 0, markStart);
    case "userStart":
      return withText(input, input.messages[0]?.role === "system" ? 1 : 0, markStart);
    case "newSystem":
      return {
        ...input,
        messages: [{ role: "system", content: markStart("") }, ...input.messages],
      };
    case "toolName":
      return withToolPrefixed(input, toolPrefixOf(marker), toolIndex);
  }
}

/** How many characters of a prefix's last message precede the marker. */
function cutOf({ input }: ChatPrefix): number {
  const text = textAt(input, input.messages.length - 1);
  return text.length - (LEAD_IN.exec(text.slice(-100))?.[0].length ?? 0);
}

function textAt({ messages }: ChatInput, index: number): string {
  const message = messages[index];
  return message ? textOf(message) : "";
}

function withText(input: ChatInput, index: number, change: (text: string) => string): ChatInput {
  const message = input.messages[index];
  if (message === undefined) throw new Error("the request has no such message");
  const content = change(textOf(message));
  const messages = input.messages.with(index, Object.assign({}, message, { content }));
  return Object.assign({}, input, { messages });
}
