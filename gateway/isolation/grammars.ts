// Engines compile schemas and tools into grammars, and keep those in caches that take no salt.

import type { ChatInput, InferenceRequest, JsonObject } from "../core/request.ts";

/** The kinds of request that an engine may compile. It can cache one kind and not another. */
export const GRAMMAR_KINDS = ["schema", "forcedCall", "offeredTools"] as const;
export type GrammarKind = (typeof GRAMMAR_KINDS)[number];

export function isGrammarKind(name: string | undefined): name is GrammarKind {
  return GRAMMAR_KINDS.some((kind) => kind === name);
}

/** Engines' own fields for a grammar, which `allowFields` can let through. */
const GRAMMAR_FIELD = /^(guided_\w+|structur\w+|json_schema|regex|ebnf|grammar)$/;

export function grammarKindsOf({
  input,
  extraFields,
}: Pick<InferenceRequest, "input" | "extraFields">): GrammarKind[] {
  const isChat = input.kind === "chat";
  const hasField = grammarFieldOf(extraFields) !== undefined;
  const kinds: GrammarKind[] = [];
  if (hasField || (isChat && input.responseFormat?.kind === "schema")) kinds.push("schema");
  // Like a forced call on vLLM, such a field gets no tag, so it needs an engine that passes without.
  if (hasField || (isChat && forcesCall(input))) kinds.push("forcedCall");
  else if (isChat && offersTools(input)) kinds.push("offeredTools");
  return kinds;
}

export function grammarFieldOf(extraFields: JsonObject): string | undefined {
  return Object.keys(extraFields).find((name) => GRAMMAR_FIELD.test(name));
}

/** The reply must be a call, or any call must fit its schema. */
export function forcesCall(input: ChatInput): boolean {
  const { tools, toolChoice = "auto" } = input;
  return offersTools(input) && (toolChoice !== "auto" || tools.some(({ strict }) => strict));
}

function offersTools({ tools, toolChoice }: ChatInput): boolean {
  return tools.length > 0 && toolChoice !== "none";
}

/** Engines enforce this with a grammar that holds every tool's name. */
export function limitsCalls(input: ChatInput): boolean {
  return input.allowsParallelToolCalls === false && offersTools(input) && !forcesCall(input);
}

/** A comment changes no reply, but it splits any cache that is keyed on the schema's text. */
export function withSchemaTag(input: ChatInput, tag: string): ChatInput {
  const format = input.responseFormat;
  if (format?.kind !== "schema") return input;
  const { $comment: own } = format.schema;
  const $comment = typeof own === "string" ? `${own} ${tag}` : tag;
  return { ...input, responseFormat: { ...format, schema: { ...format.schema, $comment } } };
}
