import { randomUUID } from "node:crypto";
import { type DomainId, placeInDomain } from "../../../kvcache/domain.ts";
import { freshText } from "../../../proto/support/filler-text.ts";
import { withDeadline } from "../../core/deadline.ts";
import { GatewayError } from "../../core/errors.ts";
import type { ChatInput } from "../../core/request.ts";
import type { Opening } from "../../isolation/sealing/openings.ts";
import { conversation, STAND_IN_PROMPT } from "../../isolation/sealing/own-requests.ts";
import {
  type ProbeOptions,
  probeUncached,
  runProbe,
  type Sample,
} from "../../isolation/sealing/probe.ts";
import {
  type Evidence,
  type Sealed,
  Sealer,
  type SealingRules,
} from "../../isolation/sealing/seal.ts";
import type { Mechanism } from "../../isolation/sealing/server-history.ts";
import { EMPTY_SURVEY, type Survey } from "../../isolation/sealing/survey.ts";
import type { TemplateRules } from "../../isolation/sealing/template-rules.ts";
import type { Result } from "../../isolation/sealing/trust.ts";
import { type Adapter, MARKER_NOISE_TOKENS } from "./adapter.ts";
import { reasonOf } from "./engine-errors.ts";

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

  constructor(adapter: Adapter, rules: SealingRules) {
    this.#adapter = adapter;
    this.#rules = rules;
    this.#sealer = new Sealer(adapter.renderer, rules);
  }

  /** Never rejects, unless `signal` aborts. */
  async probe(
    mechanism: Mechanism,
    evidence: Evidence,
    options: Omit<ProbeOptions, "lengthsInWords">,
    signal: AbortSignal,
  ): Promise<Result> {
    // Its own secret, so that a probe's salts and markers have nothing to do with any caller's.
    const sealer = new Sealer(this.#adapter.renderer, { ...this.#rules, secret: randomUUID() });
    const send = async (domainName: string, text: string): Promise<Sample> => {
      const request = { mechanism, text, domain: domainNamed(domainName) };
      return this.#send(await sealProbe(sealer, request, evidence, signal), signal);
    };
    const lengthsInWords = this.#adapter.dialect.probeWords;
    try {
      const probe = mechanism === "uncached" ? probeUncached : runProbe;
      return await probe(send, { ...options, lengthsInWords });
    } catch (error) {
      signal.throwIfAborted();
      return { outcome: "failed", reason: reasonOf(error) };
    }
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
      const sample = await this.sendAsNewCaller(opening, freshText(privateWords), survey, signal);
      this.warmupTokens += (sample.promptTokens ?? 0) - (sample.cachedTokens ?? 0);
    }
  }

  sendAsNewCaller(
    opening: Opening,
    text: string,
    survey: Survey,
    signal: AbortSignal,
    domain = domainNamed(randomUUID()),
  ): Promise<Sample> {
    const input = withLastText(opening.request, text);
    return this.#send(this.#sealer.sealOwn(input, opening, domain, survey), signal);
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

  #send(sealed: Sealed, signal: AbortSignal): Promise<Sample> {
    const stop = this.#adapter.dialect.ownStops;
    const oneToken = { sampling: { temperature: 0 }, stop, maxOutputTokens: 1 };
    return withDeadline(signal, this.#adapter.entry.probeTimeoutMs, async (limited) => {
      const startedMs = performance.now();
      let sample: Sample = { elapsedMs: 0 };
      for await (const event of this.#adapter.generate(sealed, oneToken, limited)) {
        if (event.kind === "finish")
          sample = { ...event.usage, elapsedMs: performance.now() - startedMs };
      }
      return sample;
    });
  }
}

export function domainNamed(name: string): DomainId {
  const spec = { scope: "tenant", identity: { tenant: name }, narrowing: {} } as const;
  return placeInDomain("the gateway's own", spec).domain;
}

function withLastText(input: ChatInput, content: string): ChatInput {
  const last = input.messages.at(-1);
  return last ? { ...input, messages: input.messages.with(-1, { ...last, content }) } : input;
}

interface ProbeRequest {
  readonly mechanism: Mechanism;
  readonly text: string;
  readonly domain: DomainId;
}

async function sealProbe(
  sealer: Sealer,
  { mechanism, text, domain }: ProbeRequest,
  { survey, nowMs }: Evidence,
  signal: AbortSignal,
): Promise<Sealed> {
  if (mechanism === "uncached") {
    return sealer.sealOwn(conversation(undefined, text), "uncached", domain, survey);
  }
  if (mechanism === "public") {
    const place = { slot: "afterPublic", prompt: STAND_IN_PROMPT } as const;
    return sealer.sealOwn(conversation(STAND_IN_PROMPT.text, text), place, domain, survey);
  }
  const input =
    mechanism === "text" ? ({ kind: "text", text } as const) : conversation(undefined, text);
  const request = { input, extraFields: {}, domain, publicPrompt: undefined };
  const evidence: Evidence = { survey, canSharePublic: false, canSkipCache: false, nowMs };
  return sealer.seal(request, evidence, signal).catch(() => {
    const message =
      "it rendered no chat request that a marker fits; check the URL and the template.";
    throw new GatewayError("isolation_unproven", message);
  });
}
