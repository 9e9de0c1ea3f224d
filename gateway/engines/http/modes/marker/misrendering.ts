// The proof is worth nothing on an engine whose render route and generation make different prompts.

import type { Flaw } from "../../../../isolation/leak-record.ts";
import type { ModeParts } from "../base/mode.ts";

export const MISRENDERING = "its render route and generation made different prompts of one request";
export const MISRENDERING_FIX =
  "Upgrade the engine, and let no proxy change requests on their way. On vLLM, run kvfence's " +
  "plugin, which needs no render route, or add --enable-scale-out.";

export function misrenders(parts: ModeParts): boolean {
  const { history, trust } = parts.evidence;
  // A date that changes between rendering and generation disagrees too, but changes the fingerprint.
  const isUnderThisTemplate = (flaw: Flaw): boolean =>
    flaw.kind === "misrendering" && flaw.template === templateOf(parts);
  return history.flaws.some(isUnderThisTemplate) || trust.hasLeaked("publicTools");
}

/** For a request that is about to be rendered. A template that has changed since explains a miscount. */
export function miscountListener(parts: ModeParts): () => void {
  const template = templateOf(parts);
  return () => {
    if (template !== templateOf(parts) || misrenders(parts)) return;
    parts.evidence.history.noteFlaw({ kind: "misrendering", template });
    parts.context.log.error({ advice: MISRENDERING_FIX }, `markers have stopped: ${MISRENDERING}`);
  };
}

function templateOf({ evidence }: ModeParts): string {
  return evidence.fingerprint?.template ?? "";
}
