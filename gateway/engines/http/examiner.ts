import { randomUUID } from "node:crypto";
import { placeInDomain } from "../../../kvcache/domain.ts";
import { freshText } from "../../../proto/filler-text.ts";
import { withDeadline } from "../../deadline.ts";
import { GatewayError } from "../../errors.ts";
import type { PublicPrompt } from "../../isolation/public-prompts.ts";
import type { ChatInput, TextInput, Tool } from "../../request.ts";
import { type CanaryReport, runCanary } from "../../sealing/canary.ts";
import { CANARY_PUBLIC_TEXT } from "../../sealing/canary-requests.ts";
import { type Abilities, type Plan, planFor } from "../../sealing/plan.ts";
import { runProbe, type Sample } from "../../sealing/probe.ts";
import { seal } from "../../sealing/seal.ts";
import type { Mechanism, Result } from "../../sealing/trust.ts";
import type { Adapter } from "./adapter.ts";
import { reasonOf } from "./engine-errors.ts";

import { readFingerprint } from "./fingerprint.ts";

const MAX_WARMED_SLOTS = 8;
/** Two markers can start with the same few tokens. */
const MARKER_NOISE_TOKENS = 4;
const ONE_TOKEN = { sampling: { temperature: 0 }, stop: [], extraFields: {}, maxOutputTokens: 1 };

/** The gateway's own requests to one engine: canaries, probes and warm-ups. */
export class Examiner {
  warmupTokens = 0;
  readonly #adapter: Adapter;
  readonly #secret: string;

  constructor(adapter: Adapter, secret: string) {
    this.#adapter = adapter;
    this.#secret = secret;
  }

  canary(prompts: readonly PublicPrompt[], signal: AbortSignal): Promise<CanaryReport> {
    const render = (input: ChatInput): Promise<string | undefined> =>
      withDeadline(
        signal,
        this.#adapter.entry.probeTimeoutMs,
        // Asked twice before it counts as refused.
        async (limited) =>
          (await this.#adapter.render(input, limited)) ?? this.#adapter.render(input, limited),
      );
    return runCanary(render, {
      needsEverySlot: !this.#adapter.dialect.hasSalt,
      hasPublicTools: prompts.some(({ toolSets }) => toolSets.length > 0),
    });
  }

  /** Never rejects, unless `signal` aborts. */
  async probe(
    mechanism: Mechanism,
    abilities: Abilities,
    hasLeaked: boolean,
    signal: AbortSignal,
  ): Promise<Result> {
    // Its own secret, so that a probe's salts and markers have nothing to do with any caller's.
    const secret = randomUUID();
    const send = (domainName: string, text: string): Promise<Sample> => {
      const [input, plan] = probeRequest(mechanism, text, abilities);
      return this.#send(input, plan, { secret, domainName }, signal);
    };
    try {
      return await runProbe(send, { lengthsInWords: this.#adapter.dialect.probeWords, hasLeaked });
    } catch (error) {
      signal.throwIfAborted();
      return { outcome: "failed", reason: reasonOf(error) };
    }
  }

  /** How many caches to warm. llama.cpp has one in each slot, and no slot reads another's. */
  async slotCount(signal: AbortSignal): Promise<number> {
    const fingerprint = await withDeadline(signal, this.#adapter.entry.probeTimeoutMs, (limited) =>
      readFingerprint(this.#adapter, false, limited),
    ).catch(() => undefined);
    return Math.min(fingerprint?.slotCount ?? 1, MAX_WARMED_SLOTS);
  }

  /** Sends a public prompt as a new caller would, which leaves its public part in the cache. */
  async warm(prompt: PublicPrompt, tools: readonly Tool[], signal: AbortSignal): Promise<Sample> {
    const input = { ...conversation(prompt.text, freshText(1)), tools };
    const sender = { secret: this.#secret, domainName: randomUUID() };
    const sample = await this.#send(input, { kind: "public", prompt }, sender, signal);
    this.warmupTokens += (sample.promptTokens ?? 0) - (sample.cachedTokens ?? 0);
    return sample;
  }

  /** Whether a conversation on this prompt is still cached after a neighbour has used the prompt. */
  async outlivesNeighbour(prompt: PublicPrompt, signal: AbortSignal): Promise<boolean> {
    const input = conversation(prompt.text, freshText(Math.ceil(prompt.text.length / 16)));
    const [owner, neighbour] = [randomUUID(), randomUUID()];
    const sendAs = (domainName: string): Promise<Sample> =>
      this.#send(input, { kind: "public", prompt }, { secret: this.#secret, domainName }, signal);
    await sendAs(owner);
    const { cachedTokens: publicTokens = 0 } = await sendAs(neighbour);
    const { cachedTokens = Number.POSITIVE_INFINITY } = await sendAs(owner);
    return cachedTokens > publicTokens + MARKER_NOISE_TOKENS;
  }

  #send(
    input: ChatInput | TextInput,
    plan: Plan,
    { secret, domainName }: { readonly secret: string; readonly domainName: string },
    signal: AbortSignal,
  ): Promise<Sample> {
    const claim = { scope: "tenant", identity: { tenant: domainName }, narrowing: {} } as const;
    const { domain } = placeInDomain(secret, claim);
    const sealed = seal(input, plan, { secret, domain, hasSalt: this.#adapter.dialect.hasSalt });

    return withDeadline(signal, this.#adapter.entry.probeTimeoutMs, async (limited) => {
      const startedMs = performance.now();
      let sample: Sample = { elapsedMs: 0 };
      for await (const event of this.#adapter.generate(sealed, ONE_TOKEN, limited)) {
        if (event.kind === "finish")
          sample = { ...event.usage, elapsedMs: performance.now() - startedMs };
      }
      return sample;
    });
  }
}

export function conversation(systemText: string | undefined, userText: string): ChatInput {
  const system = systemText === undefined ? [] : [{ role: "system", content: systemText } as const];
  return { kind: "chat", messages: [...system, { role: "user", content: userText }], tools: [] };
}

function probeRequest(
  mechanism: Mechanism,
  text: string,
  abilities: Abilities,
): [ChatInput | TextInput, Plan] {
  if (mechanism === "public") {
    const plan = { kind: "public", prompt: { text: CANARY_PUBLIC_TEXT } } as const;
    return [conversation(CANARY_PUBLIC_TEXT, text), plan];
  }
  const input =
    mechanism === "text" ? ({ kind: "text", text } as const) : conversation(undefined, text);
  const plan = planFor(input, undefined, abilities);
  if (plan instanceof GatewayError) {
    const message =
      "it rendered no chat request that a marker fits; check the URL and the template.";
    throw new GatewayError("isolation_unproven", message);
  }
  return [input, plan];
}
