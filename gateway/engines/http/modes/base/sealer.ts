import { derive, deriveOften } from "../../../../../kvcache/derive.ts";
import type { DomainId } from "../../../../../kvcache/domain.ts";
import { bitsOf, markerOf } from "../../../../../kvcache/marker.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import { GatewayError } from "../../../../core/errors.ts";
import {
  type ChatInput,
  hasImages,
  type InferenceRequest,
  systemTextOf,
  type TextInput,
} from "../../../../core/request.ts";
import { forcesCall, type GrammarKind, withSchemaTag } from "../../../../isolation/grammars.ts";
import { canCutAt } from "../../../../isolation/private-tail.ts";
import {
  hasPrivateEnd,
  type PublicPrompt,
  toolSetIndexOf,
} from "../../../../isolation/public-prompts.ts";
import type { EncodedPrompt, Renderer } from "../../wire/request/rendering.ts";
import { fitToTemplate, nearestEffort } from "../../wire/request/template-rules.ts";
import { formOf, type Opening, provenOpening } from "../marker/openings.ts";
import {
  hasSlot,
  type MarkerPlace,
  markedAt,
  type Slot,
  toolPrefixOf,
  withFirstToolPrefixed,
} from "../marker/slots.ts";
import type { Survey } from "../marker/survey.ts";

declare const sealedBrand: unique symbol;

interface Contents {
  readonly prompt: EncodedPrompt;
  readonly salt?: string;
  readonly pluginTerms?: string;
  /** The engine must compute it whole, and look for nothing like it in its cache. */
  readonly skipsCache?: boolean;
  /** What it was shown to open with, where other domains use the same namespace. */
  readonly opening?: Opening;
  /** Its length according to the render route that proved it. */
  readonly renderedTokens?: number;
  /** Added to a tool's name, and to be taken off the model's calls. */
  readonly toolPrefix?: string;
}

/** A prompt that carries its domain. An adapter sends nothing else, and only a Sealer makes one. */
export type Sealed = Contents & { readonly [sealedBrand]: true };

export interface SealingRules {
  readonly secret: string;
  /** The engine takes a salt. Without one, all domains are in one namespace. */
  readonly hasSalt: boolean;
  /** The operator has turned the cache off. */
  readonly isCacheOff: boolean;
  /** The kinds of grammar that get the domain in their text, because the engine caches by that. */
  readonly taggedGrammars?: readonly GrammarKind[];
}

/** What has been shown about a replica, at the time of one request. */
export interface Evidence {
  readonly survey: Survey;
  readonly canSharePublic: boolean;
  /** The same, for a request that has tools. */
  readonly canShareWithTools?: boolean;
  readonly canSkipCache: boolean;
  /** A probe that fell back to a safer mode would not test the one that callers get. */
  readonly failsWhenBusy?: boolean;
  readonly nowMs: number;
}

export interface Unsealed extends Pick<InferenceRequest, "input" | "extraFields" | "adapter"> {
  readonly domain: DomainId;
  readonly publicPrompt: PublicPrompt | undefined;
  /** For our plugin in vLLM, which finds the public part itself. It only ever adds to a salt. */
  readonly pluginTerms?: string;
}

/** A place for the marker, and the openings that may precede it there. */
interface Candidate extends MarkerPlace {
  readonly approved: readonly Opening[];
}

/** No spelling of a marker is longer. */
const MAX_SPELLING_LENGTH = 256;

/**
 * Keeps domains apart on one stock engine. A caller's request enters a namespace that other domains
 * use only once the engine has rendered those very bytes, and the rendering has passed the proof.
 */
export class Sealer {
  readonly #renderer: Renderer;
  readonly #rules: SealingRules;

  constructor(renderer: Renderer, rules: SealingRules) {
    this.#renderer = renderer;
    this.#rules = rules;
  }

  seal(request: Unsealed, evidence: Evidence, signal: Signal): Promise<Sealed> {
    const { input, domain } = request;
    if (input.kind === "text") return this.#sealText(input, request);

    const { taggedGrammars = [] } = this.#rules;
    const tagsSchema = input.responseFormat && taggedGrammars.includes("schema");
    const chat = tagsSchema ? withSchemaTag(input, bitsOf(this.#markerOf(domain))) : input;
    if (!(forcesCall(chat) && taggedGrammars.includes("forcedCall"))) {
      return this.#sealChat(chat, request, evidence, signal);
    }
    // Every grammar for calls holds the tools' names, and nothing else of theirs is sure to be in it.
    const toolPrefix = toolPrefixOf(this.#markerOf(domain));
    return this.#sealChat(withFirstToolPrefixed(chat, toolPrefix), request, evidence, signal).then(
      (contents) => sealed({ ...contents, toolPrefix }),
    );
  }

  async #sealChat(
    input: ChatInput,
    request: Unsealed,
    evidence: Evidence,
    signal: Signal,
  ): Promise<Sealed> {
    const { extraFields, domain, publicPrompt, pluginTerms } = request;
    const candidates = pluginTerms ? [] : this.#candidatesFor(input, publicPrompt, evidence);
    // An engine that is too busy to render gets the safer mode, and no further questions.
    let wasBusy = false;
    if (candidates.length > 0) {
      try {
        const chat = { input, extraFields, domain };
        const proven = await this.#firstProven(chat, candidates, evidence.survey, signal);
        if (proven !== undefined) return proven;
      } catch (error) {
        if (signal.aborted || evidence.failsWhenBusy || !(error instanceof GatewayError))
          throw error;
        wasBusy = true;
      }
    }

    const encode = (chat: ChatInput): EncodedPrompt =>
      this.#renderer.encode(
        fitToTemplate(chat, evidence.survey.rules),
        extraFields,
        request.adapter,
      );
    if (this.#rules.hasSalt) {
      const prompt = encode(this.#withImageIds(input, domain));
      return sealed({ prompt, salt: this.#privateSaltOf(request), pluginTerms });
    }
    if (this.#rules.isCacheOff) return sealed({ prompt: encode(input), skipsCache: true });
    if (!evidence.canSkipCache) throw wasBusy || candidates.length === 0 ? notYet() : notIsolable();

    // It reads nothing, but what it leaves in its slot should not pass for another domain's.
    const slot = (["systemStart", "userStart"] as const).find((each) => hasSlot(input, each));
    const prompt = encode(
      slot ? markedAt(input, { slot }, this.#markerOf(domain), this.#rules) : input,
    );
    if (!wasBusy) await this.#checkRenders(prompt, signal);
    return sealed({ prompt, skipsCache: true });
  }

  /** For the gateway's own requests alone. They hold no caller's text, and so need no proof. */
  sealOwn(
    input: ChatInput,
    place: MarkerPlace | "uncached",
    domain: DomainId,
    { rules }: Survey,
  ): Sealed {
    if (place === "uncached") {
      return sealed({ prompt: this.#renderer.encode(input), skipsCache: true });
    }
    const marked = markedAt(input, place, this.#markerOf(domain), this.#rules);
    const prompt = this.#renderer.encode(fitToTemplate(marked, rules));
    return sealed({ prompt, salt: this.#saltOf(domain, place.prompt) });
  }

  async #sealText(input: TextInput, request: Unsealed): Promise<Sealed> {
    const { extraFields, adapter, pluginTerms } = request;
    const { hasSalt, isCacheOff } = this.#rules;
    if (!(hasSalt || isCacheOff)) throw textNotIsolable();
    return sealed({
      prompt: this.#renderer.encode(input, extraFields, adapter),
      salt: this.#privateSaltOf(request),
      pluginTerms,
      skipsCache: !hasSalt,
    });
  }

  /** In order of how much each would share. There are at most five. */
  #candidatesFor(
    input: ChatInput,
    publicPrompt: PublicPrompt | undefined,
    { survey, canSharePublic, canShareWithTools, nowMs }: Evidence,
  ): Candidate[] {
    const candidates: Candidate[] = [];
    const canShare = canSharePublic && (input.tools.length === 0 || canShareWithTools);
    for (const prompt of canShare && publicPrompt ? [publicPrompt, undefined] : [undefined]) {
      const set = prompt ? survey.publicOpenings.get(prompt.partition) : survey.templateOpenings;
      // Rendering an image would decode it twice, and put it in a cache that has no salt.
      if (set === undefined || hasImages(input) || !this.#renderer.canRender(input)) continue;
      const openings = set.byEffort.get(nearestEffort(input.reasoningEffort, survey.rules)) ?? [];
      const approved = openings.filter(({ warmUntilMs }) => nowMs < warmUntilMs);
      if (approved.length === 0) continue;

      const unregistered = input.tools.length > 0 ? "private" : "none";
      const tools = (prompt && toolSetIndexOf(prompt, input.tools)) ?? unregistered;
      const form = formOf(hasSlot(input, "systemStart"), tools);
      for (const slot of set.slots.get(form) ?? []) {
        if (hasSlot(input, slot) && (prompt === undefined || suitsText(input, slot, prompt)))
          candidates.push({ slot, prompt, approved });
      }
    }
    return candidates;
  }

  async #firstProven(
    { input, extraFields, domain }: Omit<Unsealed, "publicPrompt"> & { readonly input: ChatInput },
    candidates: readonly Candidate[],
    { rules }: Survey,
    signal: Signal,
  ): Promise<Sealed | undefined> {
    const marker = this.#markerOf(domain);
    const spelling = await this.#renderer.spell(marker, signal);
    if (spelling === undefined) return undefined;
    for (const candidate of candidates) {
      const { slot, approved } = candidate;
      const marked = fitToTemplate(markedAt(input, candidate, marker, this.#rules), rules);
      const prompt = this.#renderer.encode(marked, extraFields);
      const longest = Math.max(...approved.map(({ rendering }) => rendering.length));
      const length = longest + MAX_SPELLING_LENGTH;
      const rendered = await this.#renderer.renderCounted(prompt, length, signal);
      const opening = rendered && provenOpening(rendered.start, approved, spelling);
      if (rendered === undefined || opening === undefined) continue;
      return sealed({
        prompt,
        salt: this.#saltOf(domain, candidate.prompt),
        opening,
        renderedTokens: await rendered.countTokens(),
        toolPrefix: slot === "toolName" ? toolPrefixOf(marker) : undefined,
      });
    }
    return undefined;
  }

  /** llama.cpp reports a template's refusal as its own failure, which clients would retry. */
  async #checkRenders(prompt: EncodedPrompt, signal: Signal): Promise<void> {
    const render = (): Promise<string | undefined> =>
      this.#renderer.render(prompt, 0, signal).catch(() => "");
    // A passing fault looks like a refusal, so it takes two to count as one.
    if (((await render()) ?? (await render())) !== undefined) return;
    throw new GatewayError(
      "shape_not_isolable",
      "This model's chat template refuses this request. Check the order of its messages, its " +
        "tool calls and its schemas.",
    );
  }

  #markerOf(domain: DomainId): string {
    return markerOf(this.#rules.secret, ["domain", domain]);
  }

  /** The plugin has a salt of its own, so that no budget comes to rest on blocks that it does not keep. */
  #privateSaltOf({ domain, pluginTerms }: Unsealed): string | undefined {
    if (pluginTerms === undefined) return this.#saltOf(domain, undefined);
    return deriveOften(this.#rules.secret, "salt", ["fenced", domain]);
  }

  /** A public prompt's whole audience has one salt. */
  #saltOf(domain: DomainId, prompt: MarkerPlace["prompt"]): string | undefined {
    const owner = prompt ? ["public", prompt.tenant] : ["domain", domain];
    return this.#rules.hasSalt ? deriveOften(this.#rules.secret, "salt", owner) : undefined;
  }

  /** vLLM's media cache has no salt, and takes an image's id in place of a hash of its content. */
  #withImageIds(input: ChatInput, domain: DomainId): ChatInput {
    if (!hasImages(input)) return input;
    const { secret } = this.#rules;
    const messages = input.messages.map((message) => {
      if (typeof message.content === "string") return message;
      const content = message.content.map((part) =>
        part.kind === "image"
          ? { ...part, cacheId: derive(secret, "image", [domain, part.detail, part.url]) }
          : part,
      );
      return { ...message, content };
    });
    return { ...input, messages };
  }
}

/** A marker comes before all private text, and never inside a sentence. */
function suitsText(input: ChatInput, slot: Slot, prompt: PublicPrompt): boolean {
  const text = systemTextOf(input) ?? "";
  if (slot === "userStart") return !hasPrivateEnd(text, prompt);
  return slot !== "afterPublic" || canCutAt(text, prompt.text.length);
}

/** Whether a replica has lost something that a request may have been sealed on. */
export function isWeaker(now: Evidence, before: Evidence): boolean {
  return (
    (before.canSharePublic && !now.canSharePublic) ||
    (before.canShareWithTools === true && !now.canShareWithTools) ||
    (before.canSkipCache && !now.canSkipCache) ||
    (before.survey.templateOpenings !== undefined && now.survey.templateOpenings === undefined) ||
    (before.survey.publicOpenings.size > 0 && now.survey.publicOpenings.size === 0)
  );
}

/**
 * A marker would change what the model continues. Skipping the cache is not enough either: llama.cpp
 * still saves the text, and takes less time to save a right guess at it.
 */
export function textNotIsolable(): GatewayError {
  return new GatewayError(
    "shape_not_isolable",
    "This model server cannot keep a text completion from other callers without changing it. Use " +
      "chat, or have the operator start llama-server with --cache-ram 0 and set cache: none.",
    { param: "prompt" },
  );
}

function notYet(): GatewayError {
  const message = "The model server cannot prove this request's isolation now. Try again shortly.";
  return new GatewayError("isolation_unproven", message, { isRetryable: true });
}

function notIsolable(): GatewayError {
  return new GatewayError(
    "shape_not_isolable",
    "This model's chat template puts part of this request where it cannot be kept from other " +
      "callers, and the model server has not been shown to leave its cache out when asked.",
  );
}

function sealed(contents: Contents): Sealed {
  return contents as Sealed;
}
