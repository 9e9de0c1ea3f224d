import { unsupported } from "../core/errors.ts";
import type { InferenceRequest } from "../core/request.ts";
import { FlowGuard, type FlowParts } from "../guards/flow/guard.ts";
import { sessionOf } from "../guards/sessions/session-name.ts";
import { type Caller, withModelRole } from "../identity/caller.ts";
import type { Job, JobFactory } from "../isolation/job.ts";
import type { LeasedState } from "../state/leased-state.ts";
import type { Handling, RequestContext } from "./context.ts";
import type { Intake } from "./intake.ts";
import { type Allowed, applyPolicy } from "./policy.ts";
import { hasSuffix } from "./suffix.ts";

export interface JobParts extends FlowParts {
  readonly state: Pick<LeasedState, "leased" | "current">;
  readonly jobs: JobFactory;
}

/** A request that is cut down to what its caller may ask of one model. */
export interface Assignment extends Intake, Allowed {
  readonly caller: Caller;
  readonly handling: Handling;
}

/** `first` is given where this model is a fallback. */
export function assign(
  { parsed, label, isNewSession, offer, meter, stored }: Intake,
  context: RequestContext,
  first?: Handling,
): Assignment {
  const { name, model, prices } = offer;
  const caller = withModelRole(context.caller, model.role);
  // What one model lacks, its fallback may have.
  const dropped = new Set(parsed.dropped);
  // A keep-alive may send the headers before a fallback has a job of its own.
  const { model: fallbackFrom, guard, job } = first ?? {};
  const handling = { caller, model: name, fallbackFrom, prices, meter, dropped, guard, job };
  context.handling = handling;
  context.permit.onRelease(model.retain());

  const { request, contract } = applyPolicy(parsed.request, caller, offer, dropped);
  return { request, contract, parsed, label, isNewSession, offer, meter, stored, caller, handling };
}

/** Checks that the prompt may go to its model, and gives it its domain. The guard must check the reply. */
export async function checkedJob(
  { request: asked, parsed, label, isNewSession, offer, stored, caller, handling }: Assignment,
  { headers }: RequestContext,
  parts: JobParts,
  isCount = false,
): Promise<{ job: Job; guard: FlowGuard | undefined }> {
  const { state, jobs } = parts;
  const revocations = state.leased ?? (await state.current());
  const given = {
    request: asked,
    caller,
    label,
    isNewSession,
    recalled: stored?.label,
    headers,
    isCount,
    isStreamed: parsed.isStreamed,
  };
  const guard = FlowGuard.for(given, parts);
  handling.guard = guard;
  if (guard) await guard.checkPrompt(offer.model.recipient, revocations);
  if (guard?.changesLinks) checkLinksCanBeSeen(asked);
  if (guard?.changesLinks && hasSuffix(parsed.request) && !handling.dropped.has("suffix")) {
    throw unsupported("suffix", "could complete a link that this policy would make inert");
  }
  const dropsLogprobs = asked.topLogprobs !== undefined && guard?.changesLinks;
  if (dropsLogprobs) handling.dropped.add("logprobs");
  const request = dropsLogprobs ? { ...asked, topLogprobs: undefined } : asked;
  const session = sessionOf(headers);
  const job = jobs.create(request, caller, { session, revocations, isLabelled: !!guard?.label });
  handling.job = job;
  return { job, guard };
}

/** A link may begin in the prompt, so the guard must be able to read that, and to tell it from the output. */
function checkLinksCanBeSeen({ input, echoes, promptLogprobs }: InferenceRequest): void {
  const reason = "cannot be checked for links, which this request's label requires";
  if (input.kind === "text" && input.tokenIds)
    throw unsupported("prompt", `of token ids ${reason}`);
  if (echoes) throw unsupported("echo", `with logprobs or max_tokens: 0 ${reason}`);
  if (promptLogprobs !== undefined) throw unsupported("prompt_logprobs", reason);
}
