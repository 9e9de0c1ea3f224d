import type { Claim } from "../../kvcache/domain.ts";
import { GatewayError } from "../errors.ts";
import { type Caller, claimOf } from "../identity/caller.ts";
import type { PublicPrompt } from "../isolation/public-prompts.ts";
import { type ChatInput, hasImages, type TextInput } from "../request.ts";
import { type CanaryReport, passes } from "./canary.ts";
import { casesOf } from "./shapes.ts";
import { messageIndexOf } from "./slots.ts";

/** How one request will be kept apart from other domains on a stock engine. */
export type Plan =
  /** The domain's marker after the public text, under the salt that its audience shares. */
  | { readonly kind: "public"; readonly prompt: Pick<PublicPrompt, "text" | "tenant"> }
  /** The domain's salt, and the prompt unchanged. */
  | { readonly kind: "salt" }
  /** For engines with no salt: the domain's marker before all of the caller's text. */
  | {
      readonly kind: "first";
      readonly slot: "systemStart" | "userStart" | "newSystem" | "textStart";
    };

/** What has been shown about a replica. */
export interface Abilities {
  readonly needsMarkerFirst: boolean;
  readonly canSharePublic: boolean;
  readonly canary: CanaryReport;
}

/** The plan that shares most among those that are known to be safe, or the refusal if none is. */
export function planFor(
  input: ChatInput | TextInput,
  prompt: PublicPrompt | undefined,
  { needsMarkerFirst, canSharePublic, canary }: Abilities,
): Plan | GatewayError {
  if (input.kind === "text") {
    return needsMarkerFirst ? { kind: "first", slot: "textStart" } : { kind: "salt" };
  }
  // Templates move images about, and the canary sends none.
  const isTestable = !hasImages(input);
  if (prompt !== undefined && canSharePublic && isTestable) {
    if (passes(canary, casesOf(input, prompt.toolSets), "afterPublic"))
      return { kind: "public", prompt };
  }
  if (!needsMarkerFirst) return { kind: "salt" };
  return (isTestable && markerFirst(input, prompt, canary)) || refusal(input);
}

const MESSAGE_STARTS = ["systemStart", "userStart"] as const;

export function withEmptySystem(input: ChatInput): ChatInput {
  return { ...input, messages: [{ role: "system", content: "" }, ...input.messages] };
}

function markerFirst(
  input: ChatInput,
  prompt: PublicPrompt | undefined,
  canary: CanaryReport,
): Plan | undefined {
  const cases = casesOf(input, prompt?.toolSets ?? []);
  // Mistral's templates write tools before the last user message, which may also be the first.
  const slots = input.tools.length > 0 ? (["systemStart"] as const) : MESSAGE_STARTS;
  for (const slot of slots) {
    if (messageIndexOf(input, slot) >= 0 && passes(canary, cases, slot))
      return { kind: "first", slot };
  }
  // The last resort, since a system message replaces the one that many templates supply.
  const canAddSystem =
    input.messages[0]?.role !== "system" &&
    passes(canary, casesOf(withEmptySystem(input), []), "systemStart");
  return canAddSystem ? { kind: "first", slot: "newSystem" } : undefined;
}

function refusal(input: ChatInput): GatewayError {
  return new GatewayError(
    "shape_not_isolable",
    `This model's chat template refuses a request of this shape (${casesOf(input, []).join(", ")}), ` +
      "or puts part of it where it cannot be kept from other callers.",
  );
}

/**
 * Whether a claim is in the one domain that a replica with no isolation can serve: scope `shared`
 * with nothing that splits it. That domain is padded only if all of `callers` in it are padded alike.
 */
export function needsNoIsolation(claim: Claim, callers: readonly Caller[]): boolean {
  const isPlainlyShared = ({ scope, identity, narrowing }: Claim): boolean =>
    scope === "shared" &&
    (identity.role ?? identity.modelRole ?? narrowing.session ?? narrowing.salt) === undefined;
  if (!isPlainlyShared(claim)) return false;
  if (claim.padding === undefined) return true;
  const others = callers.map((caller) => claimOf(caller)).filter(isPlainlyShared);
  return others.every(({ padding }) => padding === claim.padding);
}
