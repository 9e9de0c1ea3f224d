import { z } from "zod";
import { GatewayError } from "../../../../core/errors.ts";
import { type ChatInput, hasImages } from "../../../../core/request.ts";
import type { Prefix } from "../../../../isolation/prefixes/prefix.ts";
import { startsWith } from "../../../../isolation/prefixes/segments.ts";
import type { Holding, PrefixHolder } from "../../../prefix-holder.ts";
import { MARKER_NOISE_TOKENS } from "../../wire/generation/amendments.ts";
import { readFingerprint } from "../../wire/server/fingerprint.ts";
import type { ModeParts } from "../base/mode.ts";
import { succeeds } from "../base/probing.ts";
import { miscountListener } from "./misrendering.ts";
import { type Candidate, noteHit, type Opening } from "./openings.ts";
import { type ChatPrefix, suits } from "./positions.ts";
import { findPrefixOpenings, openingsOf } from "./prefix-openings.ts";
import { saltOwnerOf } from "./proof.ts";
import { warmOpening } from "./warm-up.ts";

/** Each costs a request one rendering if it fails the proof. */
const MAX_CANDIDATES = 4;

/** What prefixes rest on in the marker's mode. */
interface Basis {
  /** Rejects unless the verdicts allow the prefix to be warmed. */
  clear(prefix: ChatPrefix, signal: AbortSignal): Promise<void>;
  /** The positions for its audience's marker after a public prompt, or before all of its text. */
  candidatesAround(prefix: ChatPrefix, input: ChatInput): Candidate[];
}

interface Held {
  readonly prefix: ChatPrefix;
  /** Empty until its first warm-up has ended. */
  candidates: readonly Candidate[];
  /** A reader has missed it, so its next renewal is an extra one. */
  isEvicted?: boolean;
  /** One extra renewal in each interval at most doubles the work of an engine that is short of cache. */
  noExtraRenewalUntilMs?: number;
}

/** The prefixes that are warm behind the marker, in one run of an engine and under one template. */
export class MarkedPrefixes implements PrefixHolder {
  readonly pins = false;
  readonly #parts: ModeParts;
  readonly #basis: Basis;
  readonly #held = new Map<string, Held>();
  /** Those of them that the operator registered, inside which others can nest. */
  readonly #operators = new Map<string, ChatPrefix>();
  readonly #evictedIds = new Set<string>();
  #template: string | undefined;

  constructor(parts: ModeParts, basis: Basis) {
    this.#parts = parts;
    this.#basis = basis;
  }

  get renewalIntervalMs(): number {
    return this.#parts.adapter.entry.warmIntervalMs;
  }

  async hold(given: Prefix, signal: AbortSignal): Promise<Holding> {
    const prefix = asChatPrefix(given);
    // A release during the warm-up removes this entry, and so outlasts it.
    const held = this.#held.get(prefix.id) ?? { prefix, candidates: [] };
    this.#held.set(prefix.id, held);
    if (prefix.registrant === undefined) this.#operators.set(prefix.id, prefix);
    try {
      await this.#basis.clear(prefix, signal);
      this.#template ??= await this.#readTemplate(signal);
      const around = (input: ChatInput): Candidate[] => this.#candidatesAround(prefix, input);
      const candidates = await findPrefixOpenings(this.#parts, prefix, around, signal);
      if (candidates.length === 0) throw noPosition();
      const holding = await this.#warm(prefix, openingsOf(candidates), signal);
      held.candidates = candidates;
      if (this.#held.get(prefix.id) !== held) throw released();
      return holding;
    } catch (error) {
      // What an earlier call warmed stays approved until its time runs out.
      if (held.candidates.length === 0 && this.#held.get(prefix.id) === held) this.#drop(prefix);
      throw error;
    }
  }

  async renew(prefixes: readonly Prefix[], signal: AbortSignal): Promise<Map<string, Holding>> {
    const renewed = new Map<string, Holding>();
    for (const { id } of prefixes) {
      const held = this.#held.get(id);
      if (held === undefined || held.candidates.length === 0) continue;
      const openings = openingsOf(held.candidates);
      const work = async (): Promise<void> => {
        await this.#basis.clear(held.prefix, signal);
        if (!openings.every((opening) => this.#isStillEnclosed(held.prefix, opening))) return;
        const isExtra = held.isEvicted;
        held.isEvicted = false;
        renewed.set(id, await this.#warm(held.prefix, openings, signal, isExtra));
      };
      await succeeds("warming a prefix", work(), this.#parts.context.log, signal);
    }
    return renewed;
  }

  async release(prefixes: readonly Prefix[]): Promise<void> {
    for (const prefix of prefixes) this.#drop(prefix);
  }

  takeEvicted(): string[] {
    const ids = [...this.#evictedIds];
    this.#evictedIds.clear();
    return ids;
  }

  /** Takes the engine's count of cached tokens for one reader. A renewal would show a padded one its miss. */
  hitListener({ id }: Prefix, opening: Opening, isPadded: boolean): (cachedTokens: number) => void {
    const { adapter, context, traffic } = this.#parts;
    return (cachedTokens) => {
      // An engine that has never given a count may have hit all the same.
      if (!adapter.hitRoutes.has("chat")) return;
      traffic.missedPrefixTokens += Math.max(0, opening.tokenCount - cachedTokens);
      noteHit(opening, cachedTokens);
      if (isPadded || cachedTokens >= (opening.bestHitTokens ?? 0) - MARKER_NOISE_TOKENS) return;
      const [held, nowMs] = [this.#held.get(id), context.clock.nowMs()];
      if (held === undefined || nowMs < (held.noExtraRenewalUntilMs ?? 0)) return;
      held.noExtraRenewalUntilMs = nowMs + this.renewalIntervalMs;
      held.isEvicted = true;
      this.#evictedIds.add(id);
    };
  }

  has({ id }: Prefix): boolean {
    return this.#held.has(id);
  }

  /** Whether the template or its date has changed since the first prefix was rendered. */
  async isOutdated(signal: AbortSignal): Promise<boolean> {
    return this.#template !== undefined && this.#template !== (await this.#readTemplate(signal));
  }

  /** The positions worth a try after each of these prefixes in turn, with the openings that are warm. */
  candidatesFor(prefixes: readonly Prefix[], input: ChatInput): Candidate[] {
    const nowMs = this.#parts.context.clock.nowMs();
    const isWarm = ({ warmUntilMs }: Opening): boolean => nowMs < warmUntilMs;
    return prefixes
      .flatMap(({ id }) => this.#held.get(id)?.candidates ?? [])
      .filter((candidate) => candidate.approved.every(isWarm) && suits(input, candidate))
      .slice(0, MAX_CANDIDATES);
  }

  /** Shortest first, since llama.cpp may cut a longer one's copy down to make a shorter one's. */
  async #warm(
    prefix: ChatPrefix,
    openings: Opening[],
    signal: AbortSignal,
    isExtra = false,
  ): Promise<Holding> {
    const { adapter, checks, evidence } = this.#parts;
    if (prefix.registrant && !evidence.history.holdsPrivateState)
      evidence.history.notePrivateState();
    const noteMiscount = miscountListener(this.#parts);
    let isMiscounted = false;
    const onMiscount = (): void => {
      isMiscounted = true;
      noteMiscount();
    };
    let computedTokens = 0;
    const run = async (): Promise<true> => {
      for (const opening of openings) {
        computedTokens += await warmOpening(this.#parts, opening, onMiscount, signal);
        if (isMiscounted) throw noPosition();
      }
      return true;
    };
    openings.sort((left, right) => left.tokenCount - right.tokenCount);
    const { warmIntervalMs, verdictTtlMs } = adapter.entry;
    const warmed = openings.map((opening) => [saltOwnerOf(opening), opening.rendering]);
    const subject = ["prefix", prefix.id, warmed, isExtra];
    const warmup = { subject, schema: z.literal(true), lifetimeMsOf: () => warmIntervalMs, run };
    const { atMs } = await checks.warm(warmup, signal);
    const warmUntilMs = atMs + warmIntervalMs + verdictTtlMs;
    for (const opening of openings) {
      opening.warmUntilMs = Math.max(opening.warmUntilMs, warmUntilMs);
    }
    const sharedTokens = openings.at(-1)?.tokenCount ?? 0;
    // A charge for an extra renewal would show the prefix's holder that someone had read it.
    return { sharedTokens, computedTokens: isExtra ? 0 : computedTokens };
  }

  /** After the longest of the operator's prefixes that it starts with, and then as for a caller. */
  #candidatesAround(prefix: ChatPrefix, input: ChatInput): Candidate[] {
    const lengthOf = (other: ChatPrefix): number => JSON.stringify(other.input).length;
    const outer = [...(prefix.registrant ? this.#operators.values() : [])]
      .filter((other) => mayNestIn(prefix, other))
      .sort((left, right) => lengthOf(right) - lengthOf(left));
    return [...this.candidatesFor(outer, input), ...this.#basis.candidatesAround(prefix, input)];
  }

  /** The operator's text that it starts with may have been withdrawn. */
  #isStillEnclosed(prefix: ChatPrefix, { outer, request }: Opening): boolean {
    if (outer === undefined) return true;
    const approved = openingsOf(this.#candidatesAround(prefix, request));
    return approved.some(({ rendering }) => rendering === outer.rendering);
  }

  #drop({ id }: Prefix): void {
    this.#held.delete(id);
    this.#operators.delete(id);
    this.#evictedIds.delete(id);
  }

  async #readTemplate(signal: AbortSignal): Promise<string> {
    return (await readFingerprint(this.#parts.adapter, true, signal)).template;
  }
}

function mayNestIn({ input, within, adapter }: ChatPrefix, outer: ChatPrefix): boolean {
  const isReadable = within.some(({ id }) => id === outer.audience.id);
  return isReadable && adapter === outer.adapter && startsWith(input, outer.input);
}

function asChatPrefix(prefix: Prefix): ChatPrefix {
  const { input } = prefix;
  if (input.kind === "text") {
    throw new GatewayError(
      "prefix_not_shareable",
      "This model server shares text only before a marker, which would change what a text completion " +
        "continues. Register messages, or have the operator use kvfence's plugin or worker.",
      { param: "prompt" },
    );
  }
  if (!hasImages(input)) return { ...prefix, input };
  throw new GatewayError("prefix_not_shareable", "This model server cannot share an image.", {
    param: "messages",
  });
}

function noPosition(): GatewayError {
  return new GatewayError(
    "prefix_not_shareable",
    "This model's chat template refuses this prefix, or does not write it before a reader's own text " +
      "in a way that can be proved. Check the order of its messages, and leave out their names.",
    { param: "messages" },
  );
}

function released(): GatewayError {
  const message = "The prefix was released while it was being warmed. Try again.";
  return new GatewayError("isolation_unproven", message, { isRetryable: true });
}
