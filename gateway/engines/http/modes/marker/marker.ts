import { z } from "zod";
import type { Signal } from "../../../../core/cancellation.ts";
import { GatewayError } from "../../../../core/errors.ts";
import { type ChatInput, hasImages } from "../../../../core/request.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import { holds } from "../../../assessment.ts";
import { nearestEffort } from "../../wire/request/template-rules.ts";
import {
  type Assessments,
  type Input,
  type IsolationMode,
  type ModeParts,
  type Probe,
  type Seal,
  type Sealing,
  type SharingReport,
  shareablePrompts,
  type Unsealed,
} from "../base/mode.ts";
import { PrivateText } from "../base/private-text.ts";
import { succeeds } from "../base/probing.ts";
import { miscountListener, misrenders } from "./misrendering.ts";
import { findOpenings } from "./opening-finder.ts";
import {
  allOpeningsOf,
  hasPublicOpening,
  NO_OPENINGS,
  type Opening,
  type OpeningSet,
  type Openings,
  takesPrivateTools,
} from "./openings.ts";
import { probePublic, probePublicTools } from "./probes.ts";
import { type Candidate, firstProven, markingsFor } from "./proof.ts";
import { SharingMeasurement } from "./sharing.ts";
import { warmOpening } from "./warm-up.ts";

/**
 * Lets domains share a namespace, and so a public prompt, by putting each one's marker before all of
 * its text. A request enters only once the engine's rendering of it has passed the proof.
 */
export class MarkerMode implements IsolationMode {
  readonly name = "marker";
  readonly probes: readonly Probe[];
  openings: Openings = NO_OPENINGS;
  readonly #parts: ModeParts;
  readonly #isNeedless: () => boolean;
  /** Present with no salt, where even a request on no public prompt enters a shared namespace. */
  readonly #privateText: PrivateText | undefined;

  /** `isNeedless` says whether an earlier mode is expected to share the public prompts. */
  constructor(parts: ModeParts, isNeedless = () => false) {
    this.#parts = parts;
    this.#isNeedless = isNeedless;
    if (!parts.adapter.dialect.hasSalt) {
      this.#privateText = new PrivateText(parts, "marker", {
        takesText: false,
        chatError: noPositionForMarker,
      });
    }
    this.probes = [
      ...(this.#privateText?.probes ?? []),
      {
        mechanism: "public",
        hasFallback: true,
        isWanted: () => hasPublicOpening(this.openings),
        run: (_seal, signal, standing) => probePublic(parts, signal, standing),
      },
      {
        mechanism: "publicTools",
        hasFallback: true,
        isOnDemand: true,
        isWanted: () => this.canSharePublic && !isNeedless(),
        variant: () => takesPrivateTools(this.openings),
        run: (seal, signal, standing) =>
          probePublicTools(parts, this.openings, seal, signal, standing),
      },
    ];
  }

  get marksPrompts(): boolean {
    return this.#privateText !== undefined;
  }

  get watchesTemplate(): boolean {
    return this.marksPrompts || shareablePrompts(this.#parts).length > 0;
  }

  get canSharePublic(): boolean {
    return this.#trustsRenderings() && this.#parts.evidence.holds("public");
  }

  /** An opening that has not changed stays warm. One with a new date starts cold. */
  async prepare(signal: AbortSignal): Promise<void> {
    const prompts = this.#isNeedless() ? [] : shareablePrompts(this.#parts);
    const found = await findOpenings(this.#parts, prompts, signal);
    signal.throwIfAborted();

    const earlier = new Map(allOpeningsOf(this.openings).map((each) => [keyOf(each), each]));
    for (const opening of allOpeningsOf(found)) {
      opening.warmUntilMs = earlier.get(keyOf(opening))?.warmUntilMs ?? 0;
    }
    if (takesPrivateTools(found) && !takesPrivateTools(this.openings)) {
      this.#parts.evidence.trust.withdraw("publicTools");
    }
    this.openings = found;
    await this.warm(signal, ({ warmUntilMs }) => warmUntilMs === 0);
  }

  /** Shortest first, since llama.cpp may cut a longer one's copy down to make a shorter one's. */
  async warm(signal: AbortSignal, isWanted = (_: Opening) => true): Promise<boolean> {
    const { adapter, evidence, context, checks } = this.#parts;
    const { verdictTtlMs, warmIntervalMs } = adapter.entry;
    // A tenant's own prompt must not reach an engine before its namespaces are known to hold.
    const openings = allOpeningsOf(this.openings)
      .filter((each) => isWanted(each) && (each.prompt === undefined || evidence.holds("public")))
      .sort((left, right) => left.tokenCount - right.tokenCount);

    if (openings.length === 0) return true;

    // A warm-up that fails later, as under load, does not send every caller back to a cold copy.
    const approve = (opening: Opening, warmedAtMs: number): void => {
      opening.warmUntilMs = Math.max(
        opening.warmUntilMs,
        warmedAtMs + warmIntervalMs + verdictTtlMs,
      );
    };
    const run = async (): Promise<boolean> => {
      let isWarm = true;
      for (const opening of openings) {
        const task = `warming ${opening.prompt?.name ?? "the template's opening"}`;
        const work = warmOpening(this.#parts, opening, miscountListener(this.#parts), signal);
        if (await succeeds(task, work, context.log, signal))
          approve(opening, context.clock.nowMs());
        else isWarm = false;
      }
      return isWarm;
    };
    const subject = ["openings", openings.map(keyOf)];
    const lifetimeMsOf = (isWarm: boolean): number => (isWarm ? warmIntervalMs : 0);
    const warmed = await checks.warm({ subject, schema: z.boolean(), lifetimeMsOf, run }, signal);
    if (!warmed.isOwn) for (const opening of openings) approve(opening, warmed.atMs);
    return warmed.value;
  }

  forget(): void {
    this.openings = NO_OPENINGS;
  }

  isProvenFor(input: Input): boolean {
    return this.#privateText?.isProvenFor(input) ?? false;
  }

  /**
   * A marker would change what the model continues. Skipping the cache is not enough either: llama.cpp
   * still saves the text, and takes less time to save a right guess at it.
   */
  shapeRefusalOf(input: Input): GatewayError | undefined {
    if (input.kind === "chat" || this.#privateText === undefined) return undefined;
    return new GatewayError(
      "shape_not_isolable",
      "This model server cannot keep a text completion from other callers without changing it. Use " +
        "chat, or have the operator start llama-server with --cache-ram 0 and set cache: none.",
      { param: "prompt" },
    );
  }

  seal(request: Unsealed, signal: Signal): Sealing | Promise<Sealing> {
    const { input, publicPrompt } = request;
    if (input.kind === "text" || !(publicPrompt || this.#privateText)) return undefined;
    // Rendering an image would decode it twice, and put it in a cache that has no salt.
    if (hasImages(input) || !this.#parts.adapter.renderer.canRender(input)) return undefined;
    // In order of how much each would share. There are at most five.
    const candidates = [
      ...(publicPrompt ? this.#candidatesAfter(publicPrompt, input, request) : []),
      ...this.#candidatesAfter(undefined, input, request),
    ];
    return candidates.length > 0 ? this.#prove(request, candidates, signal) : undefined;
  }

  assess(): Assessments {
    const shares = this.canSharePublic && shareablePrompts(this.#parts).length > 0;
    return {
      ...this.#privateText?.assess(),
      P2: shares ? { claim: holds("a marker"), findings: [] } : undefined,
    };
  }

  async measureSharing(
    seal: Seal,
    isIsolated: boolean,
    signal: AbortSignal,
  ): Promise<SharingReport | undefined> {
    if (!this.watchesTemplate) return undefined;
    return new SharingMeasurement(this.#parts, this, seal, signal).run(isIsolated);
  }

  /** A probe holds no caller's text, so it can go on when callers' markers have stopped. */
  #trustsRenderings(isProbe = false): boolean {
    // One server's rendering proves nothing about another's.
    return this.#parts.evidence.isOneServer && (isProbe || !misrenders(this.#parts));
  }

  /** The openings of a public prompt, or of the template alone, if the verdicts allow them now. */
  #allowedSet(
    prompt: PublicPrompt | undefined,
    { input, probe }: Unsealed,
  ): OpeningSet | undefined {
    if (!this.#trustsRenderings(probe !== undefined)) return undefined;
    if (prompt === undefined) return this.openings.template;
    const { evidence } = this.#parts;
    const needsToolsVerdict = input.kind === "chat" && input.tools.length > 0 && !probe;
    if (needsToolsVerdict && !evidence.holds("publicTools")) return undefined;
    return evidence.holds("public") ? this.openings.byPartition.get(prompt.partition) : undefined;
  }

  #candidatesAfter(
    prompt: PublicPrompt | undefined,
    input: ChatInput,
    request: Unsealed,
  ): Candidate[] {
    const { evidence, context } = this.#parts;
    const set = this.#allowedSet(prompt, request);
    if (set === undefined) return [];
    const openings = set.byEffort.get(nearestEffort(input.reasoningEffort, evidence.rules)) ?? [];
    // Whether an opening is warm does not bear on that probe.
    const nowMs = request.probe === "publicTools" ? -1 : context.clock.nowMs();
    const approved = openings.filter(({ warmUntilMs }) => nowMs < warmUntilMs);
    if (approved.length === 0) return [];
    return markingsFor(input, prompt, set).map((marking) => ({ ...marking, approved }));
  }

  async #prove(request: Unsealed, candidates: Candidate[], signal: Signal): Promise<Sealing> {
    const { evidence } = this.#parts;
    const { trust } = evidence;
    const onMiscount = miscountListener(this.#parts);
    try {
      const proven = await firstProven(this.#parts, request, candidates, signal);
      if (proven === undefined) return "failedProof";
      const prompt = proven.opening?.prompt && request.publicPrompt;
      const stillHolds = (): boolean =>
        trust === evidence.trust && this.#allowedSet(prompt, request) !== undefined;
      return { ...proven, stillHolds, onMiscount };
    } catch (error) {
      // A probe that fell back to a safer mode would not test the one that callers get.
      if (signal.aborted || request.probe || !(error instanceof GatewayError)) throw error;
      return "busy";
    }
  }
}

function keyOf({ prompt, rendering }: Opening): string {
  return JSON.stringify([prompt?.tenant, rendering]);
}

function noPositionForMarker(): GatewayError {
  const message = "it rendered no chat request that a marker fits; check the URL and the template.";
  return new GatewayError("isolation_unproven", message);
}
