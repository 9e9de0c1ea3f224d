// Puts a request's domain into its schema, its tools' names and its template's arguments, for
// caches that take no salt.

import { bitsOf, markerOf } from "../../../../../kvcache/marker.ts";
import type { ChatInput, Message } from "../../../../core/request.ts";
import { forcesCall, type GrammarKind, withSchemaTag } from "../../../../isolation/grammars.ts";
import type { Dialect } from "../../wire/request/dialects.ts";
import type { Unsealed } from "./mode.ts";

/** What a marker starts with in a tool's name. */
export const TOOL_LEAD = "ref";

export function domainMarkerOf({ secret, domain }: Pick<Unsealed, "secret" | "domain">): string {
  return markerOf(secret, ["domain", domain]);
}

/** Undefined for an engine that keeps no tokenized chats. */
export function chatTagOf(
  request: Pick<Unsealed, "secret" | "domain">,
  { chatCacheArguments }: Dialect,
): string | undefined {
  return chatCacheArguments && bitsOf(domainMarkerOf(request));
}

/** Undefined for a request that has no grammar of these kinds. */
export function withGrammarTags(
  request: Unsealed,
  kinds: readonly GrammarKind[],
): { readonly input: ChatInput; readonly toolPrefix?: string } | undefined {
  const { input } = request;
  if (input.kind === "text") return undefined;
  const tagsSchema = input.responseFormat !== undefined && kinds.includes("schema");
  const tagsCall = forcesCall(input) && kinds.includes("forcedCall");
  if (!tagsSchema && !tagsCall) return undefined;

  const marker = domainMarkerOf(request);
  const chat = tagsSchema ? withSchemaTag(input, bitsOf(marker)) : input;
  if (!tagsCall) return { input: chat };
  // Every grammar for calls holds the tools' names, and nothing else of theirs is sure to be in it.
  const toolPrefix = toolPrefixOf(marker);
  return { input: withToolPrefixed(chat, toolPrefix), toolPrefix };
}

/** What is added to a tool's name, and must be taken off the model's calls again. */
export function toolPrefixOf(marker: string): string {
  return `${TOOL_LEAD}_${bitsOf(marker)}_`;
}

/** Earlier calls and results are renamed too, so that the model sees one name throughout. */
export function withToolPrefixed(input: ChatInput, prefix: string, index = 0): ChatInput {
  const { tools, toolChoice, messages } = input;
  // llama.cpp is offered a named tool alone, which makes that one the first.
  const original =
    typeof toolChoice === "object" && index === 0 ? toolChoice.name : tools[index]?.name;
  const renamed = <Named extends { readonly name?: string }>(item: Named): Named =>
    item.name === original ? { ...item, name: prefix + original } : item;
  const inHistory = (message: Message): Message =>
    message.role === "tool"
      ? renamed(message)
      : { ...message, toolCalls: message.toolCalls?.map(renamed) };

  return {
    ...input,
    messages: messages.map(inHistory),
    tools: tools.map(renamed),
    toolChoice: typeof toolChoice === "object" ? renamed(toolChoice) : toolChoice,
  };
}
