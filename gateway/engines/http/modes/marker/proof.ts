import { deriveOften, type Field } from "../../../../../kvcache/derive.ts";
import { markerOf } from "../../../../../kvcache/marker.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { ChatInput } from "../../../../core/request.ts";
import { type PublicPrompt, toolSetIndexOf } from "../../../../isolation/public-prompts.ts";
import type { Contents } from "../../wire/request/sealed.ts";
import type { ModeParts, Unsealed } from "../base/mode.ts";
import { domainMarkerOf, TOOL_LEAD, toolPrefixOf } from "../base/tags.ts";
import { encode } from "../base/template.ts";
import {
  type Candidate,
  formOf,
  type Opening,
  type OpeningSet,
  provenOpening,
} from "./openings.ts";
import { type Marking, markedAt, suits, toolPrefixesOf } from "./positions.ts";

/** No spelling of a marker is longer. */
const MAX_SPELLING_LENGTH = 256;

/** The positions worth a try after a public prompt, or with none, before all of the caller's text. */
export function markingsFor(
  input: ChatInput,
  prompt: PublicPrompt | undefined,
  { positions }: OpeningSet,
): Marking[] {
  const markingsOf = (tools: Parameters<typeof formOf>[1], toolIndex?: number): Marking[] =>
    (positions.get(formOf(input.messages[0]?.role === "system", tools)) ?? [])
      .map((position) => ({ position, prompt, toolIndex }))
      .filter((marking) => suits(input, marking));

  if (input.tools.length === 0) return markingsOf("none");
  const registered = prompt && toolSetIndexOf(prompt, input.tools);
  if (registered !== undefined) return markingsOf(registered);
  const leading = prompt && leadingToolSetOf(prompt, input);
  const afterTools = leading ? markingsOf(`${leading.index}+`, leading.length) : [];
  return [...afterTools, ...markingsOf("private")];
}

/** The longest registered list that the request's tools start with. */
function leadingToolSetOf(
  prompt: PublicPrompt,
  { tools }: ChatInput,
): { readonly index: number; readonly length: number } | undefined {
  const lengths = new Set(prompt.toolSets.map(({ length }) => length));
  for (const length of [...lengths].sort((left, right) => right - left)) {
    const index = toolSetIndexOf(prompt, tools.slice(0, length));
    if (index !== undefined) return { index, length };
  }
  return undefined;
}

/** Has the engine render the very bytes that it would be sent, until one rendering passes the proof. */
export async function firstProven(
  parts: ModeParts,
  request: Unsealed,
  candidates: readonly Candidate[],
  signal: Signal,
): Promise<(Contents & { readonly opening: Opening }) | undefined> {
  const { renderer } = parts.adapter;
  for (const candidate of candidates) {
    const { approved } = candidate;
    const marker = markerFor(request, candidate);
    const spelling = await spellAt(parts, candidate, marker, signal);
    if (spelling === undefined) continue;
    const { prompt, salt } = marked(parts, request, candidate, marker);
    const longest = Math.max(...approved.map(({ rendering }) => rendering.length));
    const rendered = await renderer.renderCounted(prompt, longest + MAX_SPELLING_LENGTH, signal);
    const opening = rendered && provenOpening(rendered.start, approved, spelling);
    if (rendered === undefined || opening === undefined) continue;
    const toolPrefixes = toolPrefixesOf(candidate, marker, request.secret);
    const registered = opening.prompt ?? opening.prefix;
    return {
      prompt,
      salt,
      opening,
      renderedTokens: await rendered.countTokens(),
      toolPrefixes: toolPrefixes.length > 0 ? toolPrefixes : undefined,
      sharing: registered && { publicUse: "shared", publicTokens: opening.tokenCount },
    };
  }
  return undefined;
}

/** After a prefix it depends on that prefix's text, so no prefix can hold the marker of one of its own readers. */
export function markerFor(request: Unsealed, { prefix }: Pick<Marking, "prefix">): string {
  if (prefix === undefined) return domainMarkerOf(request);
  return markerOf(request.secret, ["reader", request.domain, prefix.id]);
}

/** As a rendering would spell a marker in that position. */
export function spellAt(
  { adapter: { renderer } }: ModeParts,
  { position }: Marking,
  marker: string,
  signal: Signal,
): Promise<string | undefined> {
  if (position !== "toolName") return renderer.spell(marker, signal);
  return renderer.spell(marker, signal, { lead: TOOL_LEAD, text: toolPrefixOf(marker) });
}

/** With no proof yet, which only the gateway's own requests on the operator's text can do without. */
export function marked(
  parts: ModeParts,
  request: Unsealed,
  marking: Marking,
  marker = markerFor(request, marking),
): Contents {
  const { input, secret, domain } = request;
  if (input.kind === "text") throw new Error("a text completion has no position for a marker");
  const { hasSalt } = parts.adapter.dialect;
  const owner = saltOwnerOf(marking) ?? ["domain", domain];
  return {
    prompt: encode(parts, request, markedAt(input, marking, marker, { secret, hasSalt })),
    salt: hasSalt ? deriveOften(secret, "salt", owner) : undefined,
  };
}

/** All who may read the first registered text in a prompt have one salt. */
export function saltOwnerOf({ prompt, prefix, enclosure }: Marking): readonly Field[] | undefined {
  if (enclosure) return enclosure.marking ? saltOwnerOf(enclosure.marking) : enclosure.owner;
  return prompt || prefix ? ["public", prompt?.tenant] : undefined;
}
