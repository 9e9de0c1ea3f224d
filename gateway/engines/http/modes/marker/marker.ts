import type { Signal } from "../../../../core/cancellation.ts";
import { GatewayError } from "../../../../core/errors.ts";
import { type ChatInput, hasImages, systemTextOf } from "../../../../core/request.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import { holds } from "../../../assessment.ts";
import type { PrefixHolder } from "../../../prefix-holder.ts";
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
  type Candidate,
  hasPublicOpening,
  NO_OPENINGS,
  noteHit,
  type Opening,
  type OpeningSet,
  type Openings,
  takesPrivateTools,
} from "./openings.ts";
import type { ChatPrefix } from "./positions.ts";
import { MarkedPrefixes } from "./prefixes.ts";
import { probePublic, probePublicTools } from "./probes.ts";
import { firstProven, markingsFor } from "./proof.ts";
import { SharingMeasurement } from "./sharing.ts";
import { missListener, type Warmed, warmedSchema, warmOpening } from "./warm-up.ts";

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
  readonly #publicProbe: Probe;
  #prefixes: MarkedPrefixes;
  /** It has been asked to hold a prefix. Until then, prefixes cost it no probe and no rendering. */
  #hasPrefixes = false;
  #probing: Promise<unknown> | undefined;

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
    this.#prefixes = this.#newPrefixes();
    this.#publicProbe = {
      mechanism: "public",
      hasFallback: true,
      isWanted: () => this.#hasPrefixes || hasPublicOpening(this.openings),
      run: (_seal, signal, standing) => probePublic(parts, signal, standing),
    };
    this.probes = [
      ...(this.#privateText?.probes ?? []),
      this.#publicProbe,
      {
        mechanism: "publicTools",
        hasFallback: true,
        isOnDemand: true,
        isWanted: () => this.canSharePublic && !isNeedless(),
        variant: () => [takesPrivateTools(this.openings), this.#hasPrefixes],
        run: (seal, signal, standing) => {
          const shared = { openings: this.openings, hasPrefixes: this.#hasPrefixes };
          return probePublicTools(parts, shared, seal, signal, standing);
        },
      },
    ];
  }

  get marksPrompts(): boolean {
    return this.#privateText !== undefined;
  }

  get watchesTemplate(): boolean {
    return this.marksPrompts || this.#hasPrefixes || shareablePrompts(this.#parts).length > 0;
  }

  get prefixHolder(): PrefixHolder | undefined {
    const { publicMode, cache } = this.#parts.adapter.entry;
    const isOff = publicMode !== "marker" || cache === "none" || this.#isNeedless();
    return isOff ? undefined : this.#prefixes;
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
      const { warmUntilMs = 0, bestHitTokens } = earlier.get(keyOf(opening)) ?? {};
      Object.assign(opening, { warmUntilMs, bestHitTokens });
    }
    if (takesPrivateTools(found) && !takesPrivateTools(this.openings)) {
      this.#parts.evidence.trust.withdraw("publicTools");
    }
    this.openings = found;
    await this.warm(signal, ({ warmUntilMs }) => warmUntilMs === 0);
    // A new holder has every prefix found and warmed again, under the openings that are now warm.
    if (await this.#prefixes.isOutdated(signal)) this.#prefixes = this.#newPrefixes();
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
    const run = async (): Promise<Warmed> => {
      let isWarm = true;
      for (const opening of openings) {
        const task = `warming ${opening.prompt?.name ?? "the template's opening"}`;
        const work = warmOpening(this.#parts, opening, miscountListener(this.#parts), signal);
        if (await succeeds(task, work, context.log, signal))
          approve(opening, context.clock.nowMs());
        else isWarm = false;
      }
      return { isWarm, hitTokens: openings.map(({ bestHitTokens = 0 }) => bestHitTokens) };
    };
    const subject = ["openings", openings.map(keyOf)];
    const lifetimeMsOf = ({ isWarm }: Warmed): number => (isWarm ? warmIntervalMs : 0);
    const warmed = await checks.warm({ subject, schema: warmedSchema, lifetimeMsOf, run }, signal);
    for (const [index, opening] of warmed.isOwn ? [] : openings.entries()) {
      approve(opening, warmed.atMs);
      noteHit(opening, warmed.value.hitTokens[index] ?? 0);
    }
    return warmed.value.isWarm;
  }

  forget(): void {
    this.openings = NO_OPENINGS;
    this.#prefixes = this.#newPrefixes();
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
    const hasPrefix = (request.job?.readable.prefixes.length ?? 0) > 0;
    if (input.kind === "text" || !(publicPrompt || hasPrefix || this.#privateText))
      return undefined;
    // Rendering an image would decode it twice, and put it in a cache that has no salt.
    if (hasImages(input) || !this.#parts.adapter.renderer.canRender(input)) return undefined;
    // In order of how much each would share. There are at most nine.
    const candidates = [
      ...(hasPrefix ? this.#candidatesAfterPrefixes(input, request) : []),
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

  /** Whether the verdicts now allow a request into a namespace that registered text opens. */
  #mayShare({ input, probe }: Pick<Unsealed, "input" | "probe">): boolean {
    const { evidence } = this.#parts;
    const needsToolsVerdict = input.kind === "chat" && input.tools.length > 0 && !probe;
    if (needsToolsVerdict && !evidence.holds("publicTools")) return false;
    return this.#trustsRenderings(probe !== undefined) && evidence.holds("public");
  }

  /** The openings of a public prompt, or of the template alone, if the verdicts allow them now. */
  #allowedSet(
    prompt: PublicPrompt | undefined,
    request: Pick<Unsealed, "input" | "probe">,
  ): OpeningSet | undefined {
    if (prompt === undefined) {
      return this.#trustsRenderings(request.probe !== undefined)
        ? this.openings.template
        : undefined;
    }
    return this.#mayShare(request) ? this.openings.byPartition.get(prompt.partition) : undefined;
  }

  #candidatesAfterPrefixes(input: ChatInput, request: Unsealed): Candidate[] {
    if (!this.#mayShare(request) || this.#parts.gate.needsOwnSalt(request)) return [];
    const prefixes = request.job?.readable.prefixes ?? [];
    const warmed = prefixes.filter(({ adapter }) => adapter === request.adapter);
    return this.#prefixes.candidatesFor(warmed, input);
  }

  #newPrefixes(): MarkedPrefixes {
    return new MarkedPrefixes(this.#parts, {
      clear: (prefix, signal) => this.#clear(prefix, signal),
      candidatesAround: (prefix, input) => this.#candidatesAround(prefix, input),
    });
  }

  /** A prefix is private text to all but its readers, so its warm-up needs every verdict that theirs would. */
  async #clear({ input }: ChatPrefix, signal: AbortSignal): Promise<void> {
    const parts = this.#parts;
    const { evidence } = parts;
    // Its verdict may have said only that no tools come near a marker.
    if (!this.#hasPrefixes && !takesPrivateTools(this.openings))
      evidence.trust.withdraw("publicTools");
    this.#hasPrefixes = true;
    if (
      evidence.settings &&
      evidence.trust.verdictOf("public") === undefined &&
      !evidence.holds("public")
    ) {
      this.#probing ??= parts.runProbe(this.#publicProbe, signal).finally(() => {
        this.#probing = undefined;
      });
      await this.#probing.catch(() => signal.throwIfAborted());
    }
    if (misrenders(parts) || evidence.leaks || evidence.trust.hasLeaked("public")) {
      const message =
        "This model server has failed a test of the marker, so it shares no text. The operator can run kvfence doctor.";
      throw new GatewayError("prefix_not_shareable", message);
    }
    if (this.canSharePublic) await parts.gate.clearPrefix(input, signal);
    if (this.#mayShare({ input }) && evidence.holds("chat") && evidence.holds("system")) return;
    const message =
      "The model server has not yet been shown to keep a prefix private. Try again shortly.";
    throw new GatewayError("isolation_unproven", message, { isRetryable: true });
  }

  /** An audience's marker goes wherever a domain's would, in the same request. */
  #candidatesAround({ audience, adapter }: ChatPrefix, input: ChatInput): Candidate[] {
    const text = systemTextOf(input);
    const [prompt] = shareablePrompts(this.#parts)
      .filter(({ tenant }) => tenant === undefined || tenant === audience.tenant)
      .filter((each) => adapter === undefined && text?.startsWith(each.text))
      .sort((left, right) => right.text.length - left.text.length);
    return [
      ...(prompt ? this.#candidatesAfter(prompt, input, { input }) : []),
      ...this.#candidatesAfter(undefined, input, { input }),
    ];
  }

  #candidatesAfter(
    prompt: PublicPrompt | undefined,
    input: ChatInput,
    request: Pick<Unsealed, "input" | "probe">,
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
      const { prompt, prefix } = proven.opening;
      const isAllowed = (): boolean =>
        prefix
          ? this.#mayShare(request) && this.#prefixes.has(prefix)
          : this.#allowedSet(prompt && request.publicPrompt, request) !== undefined;
      const stillHolds = (): boolean => trust === evidence.trust && isAllowed();
      const isPadded = request.job?.spec.padding !== undefined;
      const onPrefixHit = prefix
        ? this.#prefixes.hitListener(prefix, proven.opening, isPadded)
        : prompt && missListener(this.#parts, proven.opening);
      return { ...proven, stillHolds, onMiscount, onPrefixHit };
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
