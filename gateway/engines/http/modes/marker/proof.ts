import { deriveOften } from "../../../../../kvcache/derive.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import { type ChatInput, systemTextOf } from "../../../../core/request.ts";
import { canCutAt } from "../../../../isolation/private-tail.ts";
import {
  hasPrivateEnd,
  type PublicPrompt,
  toolSetIndexOf,
} from "../../../../isolation/public-prompts.ts";
import type { Contents } from "../../wire/request/sealed.ts";
import type { ModeParts, Unsealed } from "../base/mode.ts";
import { domainMarkerOf, toolPrefixOf } from "../base/tags.ts";
import { encode } from "../base/template.ts";
import { formOf, type Opening, type OpeningSet, provenOpening } from "./openings.ts";
import { hasPosition, type Marking, markedAt, type Position } from "./positions.ts";

/** A position for the marker, and the openings that may precede it there. */
export interface Candidate extends Marking {
  readonly approved: readonly Opening[];
}

/** No spelling of a marker is longer. */
const MAX_SPELLING_LENGTH = 256;

/** The positions worth a try after a public prompt, or with none, before all of the caller's text. */
export function markingsFor(
  input: ChatInput,
  prompt: PublicPrompt | undefined,
  { positions }: OpeningSet,
): Marking[] {
  const unregistered = input.tools.length > 0 ? "private" : "none";
  const tools = (prompt && toolSetIndexOf(prompt, input.tools)) ?? unregistered;
  return (positions.get(formOf(hasPosition(input, "systemStart"), tools)) ?? [])
    .filter(
      (position) => hasPosition(input, position) && (!prompt || suitsText(input, position, prompt)),
    )
    .map((position) => ({ position, prompt }));
}

/** Has the engine render the very bytes that it would be sent, until one rendering passes the proof. */
export async function firstProven(
  parts: ModeParts,
  request: Unsealed,
  candidates: readonly Candidate[],
  signal: Signal,
): Promise<Contents | undefined> {
  const { renderer } = parts.adapter;
  const marker = domainMarkerOf(request);
  const spelling = await renderer.spell(marker, signal);
  if (spelling === undefined) return undefined;
  for (const candidate of candidates) {
    const { position, approved } = candidate;
    const { prompt, salt } = marked(parts, request, candidate, marker);
    const longest = Math.max(...approved.map(({ rendering }) => rendering.length));
    const rendered = await renderer.renderCounted(prompt, longest + MAX_SPELLING_LENGTH, signal);
    const opening = rendered && provenOpening(rendered.start, approved, spelling);
    if (rendered === undefined || opening === undefined) continue;
    return {
      prompt,
      salt,
      opening,
      renderedTokens: await rendered.countTokens(),
      toolPrefix: position === "toolName" ? toolPrefixOf(marker) : undefined,
      sharing: opening.prompt && { publicUse: "shared", publicTokens: opening.tokenCount },
    };
  }
  return undefined;
}

/** With no proof yet, which only the gateway's own requests can do without. */
export function marked(
  parts: ModeParts,
  request: Unsealed,
  marking: Marking,
  marker = domainMarkerOf(request),
): Contents {
  const { input, secret, domain } = request;
  if (input.kind === "text") throw new Error("a text completion has no position for a marker");
  const { hasSalt } = parts.adapter.dialect;
  // A public prompt's whole audience has one salt.
  const owner = marking.prompt ? ["public", marking.prompt.tenant] : ["domain", domain];
  return {
    prompt: encode(parts, request, markedAt(input, marking, marker, { secret, hasSalt })),
    salt: hasSalt ? deriveOften(secret, "salt", owner) : undefined,
  };
}

/** A marker comes before all private text, and never inside a sentence. */
function suitsText(input: ChatInput, position: Position, prompt: PublicPrompt): boolean {
  const text = systemTextOf(input) ?? "";
  if (position === "userStart") return !hasPrivateEnd(text, prompt);
  return position !== "afterPublic" || canCutAt(text, prompt.text.length);
}
