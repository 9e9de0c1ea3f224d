import { z } from "zod";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { GatewayError } from "../../../../core/errors.ts";
import { type ChatInput, textOf } from "../../../../core/request.ts";
import { assuredTokensOf, MARKER_NOISE_TOKENS } from "../../wire/generation/amendments.ts";
import type { Sealed } from "../../wire/request/sealed.ts";
import type { ModeParts } from "../base/mode.ts";
import { ownUnsealed } from "../base/probing.ts";
import { sealOwn } from "../base/sealer.ts";
import { noteHit, type Opening } from "./openings.ts";
import { firstProven, marked } from "./proof.ts";

const MAX_WARMED_SLOTS = 8;
/** A model with sliding-window layers keeps a prefix only once two prompts have forked there. */
const MIN_WARMINGS = 2;
/** Keeps a warm-up's likeness to the last one under the 0.9 at which llama.cpp reuses its slot. */
const SLOT_SPREADING_SHARE = 1 / 6;

/** What one gateway tells the others of a round of warm-ups. */
export const warmedSchema = z.object({ isWarm: z.boolean(), hitTokens: z.array(z.number()) });
export type Warmed = z.output<typeof warmedSchema>;

/**
 * Leaves an opening in the cache. On llama.cpp a new conversation takes a copy for itself, and can
 * find none that another slot holds. So there must be as many copies as slots. Gives the tokens to bill.
 */
export async function warmOpening(
  parts: ModeParts,
  opening: Opening,
  onMiscount: () => void,
  signal: AbortSignal,
): Promise<number> {
  const { adapter, traffic } = parts;
  const { slotCount } = adapter.slots;
  const isPublic = isRegistered(opening);
  const copies = isPublic ? Math.max(MIN_WARMINGS, Math.min(slotCount, MAX_WARMED_SLOTS)) : 1;
  const spreads = isPublic && slotCount > 1;
  const privateWords = spreads ? Math.ceil(opening.tokenCount * SLOT_SPREADING_SHARE) : 1;
  let computedTokens = 0;
  // Readers of a public prompt are told of the hit that a warm-up got, which may take one more.
  const lacksHit = (): boolean =>
    opening.prompt !== undefined &&
    !opening.bestHitTokens &&
    opening.warmUntilMs === 0 &&
    !adapter.dialect.hasSlots;
  for (let copy = 0; copy < copies || (copy === copies && lacksHit()); copy++) {
    const text = freshText(privateWords);
    let contents = opening.prefix
      ? await provedRequestOn(parts, opening, text, signal)
      : requestOn(parts, opening, text);
    if (copy === 0 && !opening.prefix) {
      // This puts the render route to the test before any caller's request rests on it.
      const rendered = await adapter.renderer.renderCounted(contents.prompt, 0, signal);
      contents = { ...contents, renderedTokens: await rendered?.countTokens() };
    }
    const reply = await traffic.send({ ...contents, onMiscount }, signal);
    const { promptTokens = 0, cachedTokens = 0 } = reply;
    traffic.warmupTokens += promptTokens - cachedTokens;
    noteHit(opening, cachedTokens);
    computedTokens += Math.max(0, promptTokens - unbilledTokens(opening, cachedTokens));
  }
  return computedTokens;
}

/** Counts what the engine computed of a public prompt, although its reader was told of a hit. */
export function missListener(
  { adapter, traffic }: ModeParts,
  opening: Opening,
): (cachedTokens: number) => void {
  return (cachedTokens) => {
    const assuredTokens = assuredTokensOf({ opening }, adapter.dialect);
    traffic.missedPrefixTokens += Math.max(0, assuredTokens - cachedTokens);
  };
}

/** The opening's own request with `content` as its last message, from a new domain unless one is named. */
export function requestOn(
  parts: ModeParts,
  opening: Opening,
  content: string,
  domainName?: string,
): Sealed {
  const input = withLastText(opening.request, () => content);
  const { secret } = parts.context;
  return sealOwn({ input, secret, domainName }, (own) => marked(parts, own, opening));
}

/** Nobody but its readers trusts a prefix's text, so each warm-up is proved as a reader's request is. */
async function provedRequestOn(
  parts: ModeParts,
  opening: Opening,
  ending: string,
  signal: AbortSignal,
): Promise<Sealed> {
  const { secret } = parts.context;
  const input = withLastText(opening.request, (text) => `${text}\n${ending}`);
  const request = { ...ownUnsealed(input, secret), adapter: opening.prefix?.adapter };
  const proven = await firstProven(parts, request, [{ ...opening, approved: [opening] }], signal);
  if (proven) return sealOwn({ input, secret }, () => proven);
  const message = "The model's chat template has just changed. Try again shortly.";
  throw new GatewayError("isolation_unproven", message, { isRetryable: true });
}

function withLastText(input: ChatInput, change: (text: string) => string): ChatInput {
  const last = input.messages.at(-1);
  if (last === undefined) return input;
  return {
    ...input,
    messages: input.messages.with(-1, { ...last, content: change(textOf(last)) }),
  };
}

/**
 * Text that should be warm is free even if it was evicted, since readers' requests decide that. A hit
 * on the template's first lines, or on the start of a marker, shows who else was there.
 */
function unbilledTokens({ tokenCount, outer, warmUntilMs }: Opening, cachedTokens: number): number {
  if (warmUntilMs > 0) return tokenCount;
  if (outer === undefined || cachedTokens > outer.tokenCount + MARKER_NOISE_TOKENS) {
    return Math.min(cachedTokens, tokenCount);
  }
  return isRegistered(outer) ? outer.tokenCount : 0;
}

function isRegistered({ prompt, prefix }: Opening): boolean {
  return (prompt ?? prefix) !== undefined;
}
