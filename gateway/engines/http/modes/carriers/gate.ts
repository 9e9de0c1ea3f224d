import type { DomainSpec } from "../../../../../kvcache/domain.ts";
import { GatewayError } from "../../../../core/errors.ts";
import type { InferenceRequest } from "../../../../core/request.ts";
import { grammarFieldOf, grammarKindsOf, limitsCalls } from "../../../../isolation/grammars.ts";
import type { Job } from "../../../../isolation/placement.ts";
import type { Verifier } from "../../verifier.ts";
import type { Dialect } from "../../wire/request/dialects.ts";
import { type Carrier, carrierRefusal, carriersOf } from "./carriers.ts";

type Input = InferenceRequest["input"];

/** Keeps a request off a replica until each of its carriers has been shown to be closed there. */
export class CarrierGate {
  readonly #verifier: Verifier;
  readonly #dialect: Dialect;
  readonly #needsNoProof: (spec: DomainSpec) => boolean;

  constructor(verifier: Verifier, dialect: Dialect, needsNoProof: (spec: DomainSpec) => boolean) {
    this.#verifier = verifier;
    this.#dialect = dialect;
    this.#needsNoProof = needsNoProof;
  }

  /** A carrier that has no verdict yet is no reason to choose another replica, only not to send `now`. */
  refusalOf(
    request: InferenceRequest,
    spec: DomainSpec,
    when: "soon" | "now" = "soon",
  ): GatewayError | undefined {
    const needed = carriersOf(request);
    if (needed.length === 0 || this.#needsNoProof(spec)) return undefined;

    const field = grammarFieldOf(request.extraFields);
    if (field !== undefined && this.#cachesByText) {
      const message = `${this.#dialect.title} would let other callers confirm ${field} by timing. Use response_format.`;
      return new GatewayError("shape_not_isolable", message, { param: field });
    }
    const { carriers } = this.#verifier;
    const open = needed.filter((each) => !carriers.isClosed(each));
    const known = open.find((each) => !carriers.isUndecided(each));
    const carrier = known ?? (when === "now" ? open[0] : undefined);
    return carrier && carrierRefusal(carrier, carriers.resultOf(carrier), this.#dialect);
  }

  /** The undecided carriers that the job needs, and those that would serve it better. */
  awaitedBy({ request, spec, publicPrompt }: Job): Carrier[] {
    const wanted = carriersOf(request);
    if (wanted.length === 0) return wanted;
    const { input } = request;
    const { carriers, usesPlugin, trust } = this.#verifier;
    if (this.#needsNoProof(spec)) wanted.length = 0;
    else if (this.#compilesLimit(input) && !this.#cachesByText) wanted.push("forcedCall");

    const hasTools = input.kind === "chat" && input.tools.length > 0;
    const mayBeMarked = publicPrompt && !usesPlugin && !trust.leaks;
    if (hasTools && mayBeMarked && this.#verifier.evidence().canSharePublic) {
      wanted.push("publicTools");
    }
    return wanted.filter((each) => carriers.isUndecided(each));
  }

  /** An engine that splits its grammars by salt would share them under a public prompt's. */
  needsOwnSalt(request: InferenceRequest): boolean {
    if (this.#cachesByText || !this.#dialect.hasSalt) return false;
    const { carriers } = this.#verifier;
    return grammarKindsOf(request).some((kind) => carriers.resultOf(kind)?.outcome === "isolated");
  }

  /** The gateway can keep a reply to one call itself, so that the engine compiles nothing for it. */
  fit(input: Input): { readonly input: Input; readonly keepsFirstCall?: boolean } {
    if (input.kind === "text" || !this.#compilesLimit(input)) return { input };
    if (!this.#cachesByText && this.#verifier.carriers.isClosed("forcedCall")) return { input };
    return { input: { ...input, allowsParallelToolCalls: undefined }, keepsFirstCall: true };
  }

  /** It passes the probe only thanks to tags, so a grammar that gets none would be shared. */
  get #cachesByText(): boolean {
    return this.#dialect.taggedGrammars.includes("forcedCall");
  }

  #compilesLimit(input: Input): boolean {
    return this.#dialect.hasSalt && input.kind === "chat" && limitsCalls(input);
  }
}
