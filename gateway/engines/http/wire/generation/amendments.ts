// What is taken out of an engine's reply: what sealing added, and what other callers left behind.

import type { FinishEvent, GenerationEvent, Usage } from "../../../../core/events.ts";
import type { Dialect } from "../request/dialects.ts";
import type { Sealed } from "../request/sealed.ts";

/** Two domains' markers can start alike, but a hit this far into one is its owner's. */
export const MARKER_NOISE_TOKENS = 6;

/** Nothing leaves the event out. `isCutShort` comes with the counts of a reply that has not ended. */
export type Amendment = (
  event: GenerationEvent,
  isCutShort?: boolean,
) => GenerationEvent | undefined;

export interface ReplyChecks {
  /** The engine was not asked to make only one call, so any later one is left out. */
  readonly keepsFirstCall?: boolean;
  /** The gateway's own request, whose count of cached tokens must be the engine's. */
  readonly isOwn?: boolean;
}

/**
 * The tokens that count as cached whatever the engine did. Traffic can evict shared text between
 * renewals, and a true count would then show each reader whether another had come first.
 */
export function assuredTokensOf({ opening }: Pick<Sealed, "opening">, dialect: Dialect): number {
  if (opening?.prefix) return opening.tokenCount;
  if (opening?.prompt === undefined) return 0;
  // Warm-ups on an engine with slots each go to an empty one, so their counts say nothing.
  return dialect.hasSlots ? opening.tokenCount : (opening.bestHitTokens ?? 0);
}

/** It keeps no hold on the prompt. */
export function amendmentFor(
  { toolPrefixes, opening, renderedTokens, onMiscount, onPrefixHit }: Sealed,
  dialect: Dialect,
  { keepsFirstCall, isOwn }: ReplyChecks,
): Amendment | undefined {
  const isProven = renderedTokens !== undefined;
  if (!(isProven || toolPrefixes || keepsFirstCall)) return undefined;
  const sharedTokens = opening?.tokenCount;
  const assuredTokens = assuredTokensOf({ opening }, dialect);

  /** How far past the shared part a hit goes, or short of it, depends on who else was there. */
  const ownCount = (cachedTokens: number): number => {
    if (sharedTokens === undefined || cachedTokens > sharedTokens + MARKER_NOISE_TOKENS) {
      return cachedTokens;
    }
    return assuredTokens;
  };

  const amendFinish = (event: FinishEvent, isCutShort: boolean): FinishEvent => {
    const { usage } = event;
    if (usage === undefined) return event;
    const disagrees = !agrees(renderedTokens, usage.promptTokens, dialect);
    if (disagrees) onMiscount?.();
    // Some engines give no count for a miss, which only the end of a reply makes certain.
    const hitTokens = usage.cachedTokens ?? (assuredTokens > 0 && !isCutShort ? 0 : undefined);
    if (isOwn || hitTokens === undefined) return event;
    if (!isCutShort) onPrefixHit?.(hitTokens);
    const cachedTokens = disagrees ? 0 : ownCount(hitTokens);
    return cachedTokens === usage.cachedTokens
      ? event
      : { ...event, usage: { ...usage, cachedTokens } };
  };

  return (event, isCutShort = false) => {
    if (event.kind === "finish") return amendFinish(event, isCutShort);
    if (event.kind !== "toolCall") return event;
    if (keepsFirstCall && event.index > 0) return undefined;
    let { name } = event;
    for (const added of toolPrefixes ?? []) {
      if (name?.startsWith(added)) name = name.slice(added.length);
    }
    return name === event.name ? event : { ...event, name };
  };
}

/** The counts of a reply that is cut short get the same changes as a whole one's. */
export function amendedUsage(
  usage: Usage | undefined,
  amend: Amendment | undefined,
): Usage | undefined {
  const finish = amend?.({ kind: "finish", reason: "stop", usage }, true);
  return finish?.kind === "finish" ? finish.usage : usage;
}

/** Whether the render route and generation made prompts of one length, as far as either said. */
function agrees(
  renderedTokens: number | undefined,
  promptTokens: number | undefined,
  { uncountedTokens }: Dialect,
): boolean {
  if (renderedTokens === undefined || promptTokens === undefined) return true;
  return promptTokens <= renderedTokens && promptTokens >= renderedTokens - uncountedTokens;
}
