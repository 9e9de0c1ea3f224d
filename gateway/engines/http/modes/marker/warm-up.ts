import { freshText } from "../../../../../proto/support/filler-text.ts";
import type { Sealed } from "../../wire/request/sealed.ts";
import type { ModeParts } from "../base/mode.ts";
import { sealOwn } from "../base/sealer.ts";
import type { Opening } from "./openings.ts";
import { marked } from "./proof.ts";

const MAX_WARMED_SLOTS = 8;
/** A model with sliding-window layers keeps a prefix only once two prompts have forked there. */
const MIN_WARMINGS = 2;
/** Keeps a warm-up's likeness to the last one under the 0.9 at which llama.cpp reuses its slot. */
const SLOT_SPREADING_SHARE = 1 / 6;

/**
 * Leaves an opening in the cache. On llama.cpp a new conversation takes a copy for itself, and can
 * find none that another slot holds. So there must be as many copies as slots.
 */
export async function warmOpening(
  parts: ModeParts,
  opening: Opening,
  onMiscount: () => void,
  signal: AbortSignal,
): Promise<void> {
  const { adapter, traffic } = parts;
  const { slotCount } = adapter.slots;
  const isPublic = opening.prompt !== undefined;
  const copies = isPublic ? Math.max(MIN_WARMINGS, Math.min(slotCount, MAX_WARMED_SLOTS)) : 1;
  const spreads = isPublic && slotCount > 1;
  const privateWords = spreads ? Math.ceil(opening.tokenCount * SLOT_SPREADING_SHARE) : 1;
  for (let copy = 0; copy < copies; copy++) {
    let contents = requestOn(parts, opening, freshText(privateWords));
    if (copy === 0) {
      // This puts the render route to the test before any caller's request rests on it.
      const rendered = await adapter.renderer.renderCounted(contents.prompt, 0, signal);
      contents = { ...contents, renderedTokens: await rendered?.countTokens(), onMiscount };
    }
    const { promptTokens = 0, cachedTokens = 0 } = await traffic.send(contents, signal);
    traffic.warmupTokens += promptTokens - cachedTokens;
  }
}

/** The opening's own request with `content` as its last message, from a new domain unless one is named. */
export function requestOn(
  parts: ModeParts,
  opening: Opening,
  content: string,
  domainName?: string,
): Sealed {
  const { messages } = opening.request;
  const last = messages.at(-1);
  const input = {
    ...opening.request,
    messages: last ? messages.with(-1, { ...last, content }) : [],
  };
  const { secret } = parts.context;
  return sealOwn({ input, secret, domainName }, (own) => marked(parts, own, opening));
}
