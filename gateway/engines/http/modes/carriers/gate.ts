import type { DomainSpec } from "../../../../../kvcache/domain.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import { GatewayError } from "../../../../core/errors.ts";
import type { InferenceRequest } from "../../../../core/request.ts";
import { grammarFieldOf, grammarKindsOf, limitsCalls } from "../../../../isolation/grammars.ts";
import type { Job } from "../../../../isolation/job.ts";
import { mayServeUnisolated } from "../../../../isolation/unisolated.ts";
import type { Dialect } from "../../wire/request/dialects.ts";
import type { Input, ModeParts } from "../base/mode.ts";
import { type Carrier, carrierRefusal, carriersOf } from "./carriers.ts";
import type { CarrierProbes } from "./probes.ts";

/** Keeps a request off a replica until each of its carriers has been shown to be closed there. */
export class CarrierGate {
  readonly #parts: ModeParts;
  readonly #dialect: Dialect;
  readonly #carriers: CarrierProbes;

  constructor(parts: ModeParts, carriers: CarrierProbes) {
    this.#parts = parts;
    this.#dialect = parts.adapter.dialect;
    this.#carriers = carriers;
  }

  /** A carrier that has no verdict yet is no reason to choose another replica, only not to send `now`. */
  refusalOf({ request, spec }: Job, when: "soon" | "now"): GatewayError | undefined {
    const needed = carriersOf(request);
    if (needed.length === 0 || this.#needsNoProof(spec)) return undefined;

    const field = grammarFieldOf(request.extraFields);
    if (field !== undefined && this.#cachesByText) {
      const message = `${this.#dialect.title} would let other callers confirm ${field} by timing. Use response_format.`;
      return new GatewayError("shape_not_isolable", message, { param: field });
    }
    const carriers = this.#carriers;
    const open = needed.filter((each) => !carriers.isClosed(each));
    const known = open.find((each) => !carriers.isUndecided(each));
    const carrier = known ?? (when === "now" ? open[0] : undefined);
    return carrier && carrierRefusal(carrier, carriers.verdictOf(carrier), this.#dialect);
  }

  /** The undecided carriers that the job needs, and those that would serve it better. */
  awaitedBy({ request, spec, publicPrompt, readable }: Job): Carrier[] {
    const wanted = carriersOf(request);
    if (wanted.length === 0) return wanted;
    const { input } = request;
    const carriers = this.#carriers;
    if (this.#needsNoProof(spec)) wanted.length = 0;
    else if (this.#compilesLimit(input) && !this.#cachesByText) wanted.push("forcedCall");

    const hasTools = input.kind === "chat" && input.tools.length > 0;
    const isShared = publicPrompt !== undefined || readable.prefixes.length > 0;
    if (hasTools && isShared && carriers.isWanted("publicTools")) wanted.push("publicTools");
    return wanted.filter((each) => carriers.isUndecided(each));
  }

  /** An engine that splits its grammars by salt would share them under a public prompt's. */
  needsOwnSalt(request: Pick<InferenceRequest, "input" | "extraFields">): boolean {
    if (this.#cachesByText || !this.#dialect.cachesGrammars) return false;
    const carriers = this.#carriers;
    return grammarKindsOf(request).some((kind) => carriers.verdictOf(kind)?.outcome === "isolated");
  }

  async clearPrefix(input: Input, signal: Signal): Promise<void> {
    const request = { input, extraFields: {} };
    const carriers = this.#carriers;
    const needed = carriersOf(request);
    for (const carrier of needed.length > 0 ? [...needed, "publicTools" as const] : []) {
      if (carriers.isUndecided(carrier)) await carriers.decideAfterRest(carrier, signal);
      if (carriers.isClosed(carrier)) continue;
      throw carrierRefusal(carrier, carriers.verdictOf(carrier), this.#dialect);
    }
    // A tag for the grammar would rename the first tool for each reader.
    if (this.needsOwnSalt(request) || (this.#cachesByText && needed.includes("forcedCall"))) {
      const message = `${this.#dialect.title} compiles a grammar for these tools, so each reader needs a copy of its own. Register them without strict, or have the operator run kvfence's plugin.`;
      throw new GatewayError("prefix_not_shareable", message, { param: "tools" });
    }
  }

  /** The gateway can keep a reply to one call itself, so that the engine compiles nothing for it. */
  fit(input: Input): { readonly input: Input; readonly keepsFirstCall?: boolean } {
    if (input.kind === "text" || !this.#compilesLimit(input)) return { input };
    if (!this.#cachesByText && this.#carriers.isClosed("forcedCall")) return { input };
    return { input: { ...input, allowsParallelToolCalls: undefined }, keepsFirstCall: true };
  }

  #needsNoProof(spec: DomainSpec): boolean {
    return mayServeUnisolated(spec, this.#parts.context.callers, this.#parts.evidence.history);
  }

  /** It passes the probe only thanks to tags, so a grammar that gets none would be shared. */
  get #cachesByText(): boolean {
    return this.#dialect.taggedGrammars.includes("forcedCall");
  }

  #compilesLimit(input: Input): boolean {
    return this.#dialect.cachesGrammars && input.kind === "chat" && limitsCalls(input);
  }
}
