import { randomUUID } from "node:crypto";
import { type DomainId, placeInDomain } from "../../../../../kvcache/domain.ts";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { withDeadline } from "../../../../core/deadline.ts";
import { GatewayError } from "../../../../core/errors.ts";
import type { ChatInput, TextInput } from "../../../../core/request.ts";
import type { GrammarKind } from "../../../../isolation/grammars.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import type { Mechanism } from "../../../../isolation/server-history.ts";
import type { ReplicaContext } from "../../../context.ts";
import { reasonOf } from "../../wire/client/engine-errors.ts";
import type { Adapter } from "../../wire/generation/adapter.ts";
import { MARKER_NOISE_TOKENS } from "../../wire/generation/amendments.ts";
import { conversation, STAND_IN_PROMPT, withTextInTool } from "../../wire/request/own-requests.ts";
import type { TemplateRules } from "../../wire/request/template-rules.ts";
import type { Opening } from "../marker/openings.ts";
import { EMPTY_SURVEY, type Survey } from "../marker/survey.ts";
import {
  type ProbeOptions,
  probeUncached,
  runProbe,
  type Sample,
  type Send,
} from "../probes/cache-probe.ts";
import {
  hasStartedLeaking,
  probeGrammar,
  SPECIMENS,
  type Specimen,
  type TimeRequest,
} from "../probes/grammar-probe.ts";
import { type Evidence, type Sealed, Sealer, type SealingRules } from "./sealer.ts";
import type { Result } from "./trust.ts";

const MAX_WARMED_SLOTS = 8;
/** A model with sliding-window layers keeps a prefix only once two prompts have forked there. */
const MIN_WARMINGS = 2;
/** Keeps a warm-up's likeness to the last one under the 0.9 at which llama.cpp reuses its slot. */
const SLOT_SPREADING_SHARE = 1 / 6;

interface PluginRequest {
  readonly domainName: string;
  readonly terms: string;
  readonly rules: TemplateRules;
}

/** The gateway's own generations on one engine: probes and warm-ups. */
export class Examiner {
  warmupTokens = 0;
  readonly #adapter: Adapter;
  readonly #rules: SealingRules;
  readonly #sealer: Sealer;
  readonly #onDisagreement: () => void;
  readonly #noteWork: ReplicaContext["noteOwnWork"];

  constructor(
    adapter: Adapter,
    rules: SealingRules,
    onDisagreement: () => void,
    noteWork: ReplicaContext["noteOwnWork"],
  ) {
    this.#noteWork = noteWork;
    this.#onDisagreement = onDisagreement;
    this.#adapter = adapter;
    this.#rules = rules;
    this.#sealer = new Sealer(adapter.renderer, rules);
  }

  /** Never rejects, unless `signal` aborts. */
  probe(
    mechanism: Mechanism,
    evidence: Evidence,
    options: ProbeOptions,
    signal: AbortSignal,
  ): Promise<Result> {
    const seal = probeSealerFor(mechanism, this.#newSealer(), evidence, signal);
    return this.#probe(mechanism === "uncached" ? probeUncached : runProbe, seal, options, signal);
  }

  /** Private tools after a public prompt, through the very proof and namespace that callers get. */
  probePublicTools(
    prompt: PublicPrompt,
    evidence: Evidence,
    options: ProbeOptions,
    signal: AbortSignal,
  ): Promise<Result> {
    // Whether an opening is warm does not bear on the test.
    const assumed = { ...evidence, canShareWithTools: true, nowMs: -1 };
    const seal: SealProbe = async (domain, text) => {
      const input = withTextInTool(prompt.text, text);
      const request = { input, extraFields: {}, domain, publicPrompt: prompt };
      const sealed = await this.#sealer.seal(request, assumed, signal);
      if (sealed.opening?.prompt) return sealed;
      throw new GatewayError("isolation_unproven", "its own request did not pass the proof.");
    };
    return this.#probe(runProbe, seal, options, signal);
  }

  /** With `hasPassed`, it only looks for a new leak. Never rejects, unless `signal` aborts. */
  async probeGrammars(
    kind: GrammarKind,
    evidence: Evidence,
    { hasPassed, isFenced }: Record<"hasPassed" | "isFenced", boolean>,
    signal: AbortSignal,
  ): Promise<Result> {
    const sealer = this.#newSealer();
    // The plugin keeps a grammar only for a request that has terms.
    const pluginTerms = isFenced ? "{}" : undefined;
    const time: TimeRequest = async (domainName, input) => {
      const domain = domainNamed(domainName);
      const request = { input, extraFields: {}, domain, publicPrompt: undefined, pluginTerms };
      return (await this.#send(await sealer.seal(request, evidence, signal), signal)).elapsedMs;
    };
    const isSound = isFenced || !this.#adapter.dialect.cachesGrammars;
    const run = async (specimen: Specimen, isBrief: boolean): Promise<Result> => {
      if (!hasPassed) return probeGrammar(time, specimen, { isSound, isBrief });
      const isLeaking = await hasStartedLeaking(time, specimen, { isSound, isBrief });
      return isLeaking ? { outcome: "leaks", evidence: "timing" } : { outcome: "unclear" };
    };

    const results: Result[] = [];
    for (const specimen of SPECIMENS[kind]) {
      const result = await run(specimen, false)
        .catch((error) => (isTooLong(error) ? run(specimen, true) : Promise.reject(error)))
        .catch((error) => failureOf(error, signal));
      if (result.outcome === "leaks") return result;
      results.push(result);
    }
    // What the engine refuses, it does not compile for a caller either.
    const taken = results.filter((each) => !(each.outcome === "failed" && each.isRefusal));
    const doubt = taken.find(({ outcome }) => outcome === "unclear" || outcome === "failed");
    return (doubt ?? taken[0] ?? results[0]) as Result;
  }

  /**
   * Leaves an opening in the cache. On llama.cpp a new conversation takes a copy for itself, and can
   * find none that another slot holds. So there must be as many copies as slots.
   */
  async warm(opening: Opening, survey: Survey, signal: AbortSignal): Promise<void> {
    const { slots } = this.#adapter;
    const isPublic = opening.prompt !== undefined;
    const copies = isPublic
      ? Math.max(MIN_WARMINGS, Math.min(slots.slotCount, MAX_WARMED_SLOTS))
      : 1;
    const spreads = isPublic && slots.slotCount > 1;
    for (let copy = 0; copy < copies; copy++) {
      const privateWords = spreads ? Math.ceil(opening.tokenCount * SLOT_SPREADING_SHARE) : 1;
      const sealed = this.#sealAsNewCaller(opening, freshText(privateWords), survey);
      const sample = await this.#send(
        copy === 0 ? await this.#counted(sealed, signal) : sealed,
        signal,
      );
      this.warmupTokens += (sample.promptTokens ?? 0) - (sample.cachedTokens ?? 0);
    }
  }

  sendAsNewCaller(
    opening: Opening,
    text: string,
    survey: Survey,
    signal: AbortSignal,
    domain?: DomainId,
  ): Promise<Sample> {
    return this.#send(this.#sealAsNewCaller(opening, text, survey, domain), signal);
  }

  /** Sends a request of our own as a caller's would go to the plugin: salted, and with terms. */
  async sendWithTerms(
    input: ChatInput,
    { domainName, terms: pluginTerms, rules }: PluginRequest,
    signal: AbortSignal,
  ): Promise<Sample> {
    const domain = domainNamed(domainName);
    const request = { input, extraFields: {}, domain, publicPrompt: undefined, pluginTerms };
    const survey = { ...EMPTY_SURVEY, rules };
    const evidence = { survey, canSharePublic: false, canSkipCache: false, nowMs: 0 };
    return this.#send(await this.#sealer.seal(request, evidence, signal), signal);
  }

  /** Whether a conversation on this opening is still cached after a neighbour has used it. */
  async outlivesNeighbour(opening: Opening, survey: Survey, signal: AbortSignal): Promise<boolean> {
    const text = freshText(Math.ceil(opening.tokenCount / 4));
    const owner = domainNamed(randomUUID());
    await this.sendAsNewCaller(opening, text, survey, signal, owner);
    await this.sendAsNewCaller(opening, text, survey, signal);
    const again = await this.sendAsNewCaller(opening, text, survey, signal, owner);
    const { cachedTokens = Number.POSITIVE_INFINITY } = again;
    return cachedTokens > opening.tokenCount + MARKER_NOISE_TOKENS;
  }

  /** Its own secret, so that a probe's salts and markers have nothing to do with any caller's. */
  #newSealer(): Sealer {
    return new Sealer(this.#adapter.renderer, { ...this.#rules, secret: randomUUID() });
  }

  async #probe(
    run: typeof runProbe,
    seal: SealProbe,
    options: ProbeOptions,
    signal: AbortSignal,
  ): Promise<Result> {
    try {
      // Where the template leaves no place for a marker, such a request reads nothing from the cache.
      const { skipsCache } = await seal(domainNamed(randomUUID()), freshText(1));
      if (skipsCache && run === runProbe && !this.#rules.isCacheOff) {
        return { outcome: "isolated", evidence: "counters" };
      }
      const send: Send = async (domainName, text) => {
        const sealed = await seal(domainNamed(domainName), text);
        return this.#send(sealed, signal).finally(this.#noteWork(text.length));
      };
      return await run(send, options);
    } catch (error) {
      return failureOf(error, signal);
    }
  }

  #sealAsNewCaller(
    opening: Opening,
    text: string,
    survey: Survey,
    domain = domainNamed(randomUUID()),
  ): Sealed {
    return this.#sealer.sealOwn(withLastText(opening.request, text), opening, domain, survey);
  }

  /** Puts the render route to the test before any caller's request rests on it. */
  async #counted(sealed: Sealed, signal: AbortSignal): Promise<Sealed> {
    const rendered = await this.#adapter.renderer.renderCounted(sealed.prompt, 0, signal);
    return { ...sealed, renderedTokens: await rendered?.countTokens() };
  }

  #send(sealed: Sealed, signal: AbortSignal): Promise<Sample> {
    const adapter = this.#adapter;
    const stop = adapter.dialect.ownStops;
    // Asking for early counts shows the adapter on which routes they leave out a hit.
    const oneToken = {
      sampling: { temperature: 0 },
      stop,
      maxOutputTokens: 1,
      wantsEarlyCount: true,
    };
    return withDeadline(signal, adapter.entry.probeTimeoutMs, async (limited) => {
      const room = adapter.sharesContext
        ? await adapter.takeRoom(sealed, oneToken, limited)
        : undefined;
      const escort = { room, isOwn: true, onDisagreement: this.#onDisagreement };
      const startedMs = performance.now();
      let sample: Sample = { elapsedMs: 0 };
      for await (const event of adapter.generate(sealed, oneToken, limited, escort)) {
        if (event.kind === "finish")
          sample = { ...event.usage, elapsedMs: performance.now() - startedMs };
      }
      return sample;
    });
  }
}

function isTooLong(error: unknown): boolean {
  return error instanceof GatewayError && error.code === "context_length_exceeded";
}

function failureOf(error: unknown, signal: AbortSignal): Result {
  signal.throwIfAborted();
  const isRefusal = error instanceof GatewayError && error.status === 400 && !isTooLong(error);
  return { outcome: "failed", reason: reasonOf(error), ...(isRefusal && { isRefusal }) };
}

export function domainNamed(name: string): DomainId {
  const spec = { scope: "tenant", identity: { tenant: name }, narrowing: {} } as const;
  return placeInDomain("the gateway's own", spec).domain;
}

function withLastText(input: ChatInput, content: string): ChatInput {
  const last = input.messages.at(-1);
  return last ? { ...input, messages: input.messages.with(-1, { ...last, content }) } : input;
}

type SealProbe = (domain: DomainId, text: string) => Promise<Sealed>;

function probeSealerFor(
  mechanism: Mechanism,
  sealer: Sealer,
  given: Evidence,
  signal: AbortSignal,
): SealProbe {
  const { survey } = given;
  // A replica on which even a plain request has no place for a marker is not worth serving.
  const canSkipCache = given.canSkipCache && mechanism !== "chat";
  const evidence = { ...given, canSharePublic: false, canSkipCache };
  return async (domain, text) => {
    if (mechanism === "uncached") {
      return sealer.sealOwn(conversation(undefined, text), "uncached", domain, survey);
    }
    if (mechanism === "public") {
      const place = { slot: "afterPublic", prompt: STAND_IN_PROMPT } as const;
      return sealer.sealOwn(conversation(STAND_IN_PROMPT.text, text), place, domain, survey);
    }
    const input = probeInput(mechanism, text);
    const request = { input, extraFields: {}, domain, publicPrompt: undefined };
    return sealer.seal(request, evidence, signal).catch((error) => {
      if (mechanism !== "chat") throw error;
      const message =
        "it rendered no chat request that a marker fits; check the URL and the template.";
      throw new GatewayError("isolation_unproven", message);
    });
  };
}

function probeInput(mechanism: Mechanism, text: string): ChatInput | TextInput {
  if (mechanism === "text") return { kind: "text", text };
  if (mechanism === "tools") return withTextInTool(undefined, text);
  return mechanism === "system" ? conversation(text, "a") : conversation(undefined, text);
}
