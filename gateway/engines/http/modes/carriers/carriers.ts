import { GatewayError } from "../../../../core/errors.ts";
import { type InferenceRequest, type Scoring, scoresPerTokenOf } from "../../../../core/request.ts";
import { type GrammarKind, grammarKindsOf } from "../../../../isolation/grammars.ts";
import type { Dialect } from "../../wire/request/dialects.ts";
import { explain } from "../base/trust.ts";
import type { Verdict } from "../probes/cache-probe.ts";

/** A part of a request that only some callers send. Each is probed from the first time that one does. */
export type Carrier =
  "tools" | "publicTools" | "continuation" | "tokenIds" | "scores" | GrammarKind;

export const CARRIERS = {
  tools: { title: "tools", param: "tools" },
  publicTools: { title: "tools after a public prompt", param: "tools" },
  continuation: { title: "a message to continue", param: "messages" },
  tokenIds: { title: "a prompt of token ids", param: "prompt" },
  scores: { title: "a prompt's log probabilities", param: "prompt" },
  schema: { title: "a JSON schema", param: "response_format" },
  forcedCall: { title: "a forced or strict tool call", param: "tool_choice" },
  offeredTools: { title: "tools that the model may call", param: "tools" },
} satisfies Record<Carrier, object>;

/** Those that a request cannot be sent without. */
export function carriersOf(
  request: Pick<InferenceRequest, "input" | "extraFields"> & Scoring,
): Carrier[] {
  const { input } = request;
  const grammars = grammarKindsOf(request);
  if (input.kind === "chat") {
    const carriers: Carrier[] = input.tools.length > 0 ? ["tools", ...grammars] : grammars;
    return input.continuesLast || input.opensNoTurn ? [...carriers, "continuation"] : carriers;
  }
  const carriers: Carrier[] = [...grammars];
  if (input.tokenIds) carriers.push("tokenIds");
  if (scoresPerTokenOf(request) > 0) carriers.push("scores");
  return carriers;
}

/** Trying again soon would find the same. */
export function isFinal(verdict: Verdict | undefined): boolean {
  return verdict?.outcome === "leaks" || (verdict?.outcome === "failed" && !!verdict.isRefusal);
}

/** For a request with a carrier that has not been shown to be closed. Another replica may take it. */
export function carrierRefusal(
  carrier: Carrier,
  verdict: Verdict | undefined,
  { grammarFix, leakFix }: Dialect,
): GatewayError {
  const { title, param } = CARRIERS[carrier];
  const details = { param, isRetryable: true };
  if (verdict?.outcome === "leaks" && (carrier === "tokenIds" || carrier === "scores")) {
    const message = `This model server does not keep a request with ${title} from other callers. ${leakFix} If this outlasts the engine's restart, run kvfence reopen.`;
    return new GatewayError("shape_not_isolable", message, details);
  }
  if (verdict?.outcome === "leaks") {
    const message =
      `This model server would let other callers confirm ${title} by timing, since all share its ` +
      `cache of compiled grammars. The operator can mend that. ${grammarFix} If this outlasts the engine's restart, run kvfence reopen.`;
    return new GatewayError("shape_not_isolable", message, details);
  }
  if (isFinal(verdict)) {
    const message = `The gateway could not test a request with ${title}. ${explain(verdict)}`;
    return new GatewayError("engine_rejected", message, details);
  }
  const message = `The model server has not yet been shown to keep ${title} private. Try again shortly.`;
  return new GatewayError("isolation_unproven", message, details);
}
