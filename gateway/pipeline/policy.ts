import { isPerUser } from "../../kvcache/domain.ts";
import type { Task } from "../../proto/config/models.ts";
import type { Priority } from "../../proto/config/policies.ts";
import { type AskedRequest, type CallerNames, saltWith } from "../apis/caller-names.ts";
import { GatewayError } from "../core/errors.ts";
import {
  type Dropped,
  type InferenceRequest,
  MAX_OUTPUT_TOKENS,
  type RequestNarrowing,
} from "../core/request.ts";
import type { Offer } from "../fleet/offer.ts";
import { bindReader, type Contract } from "../guards/reader/contract.ts";
import { type Caller, isReader } from "../identity/caller.ts";
import { checkPromptFields, degrade, leaveOut } from "./degrade.ts";
import { sortExtraFields } from "./extra-fields.ts";
import { withSuffix } from "./suffix.ts";

/** The most output that a quota must have room for, unless a policy sets its own limit. */
const RESERVED_OUTPUT_TOKENS = 4096;

export interface Allowed {
  readonly request: InferenceRequest;
  /** For a reader. */
  readonly contract: Contract | undefined;
}

/** Cuts a request down to what its policy, its role and its engine allow, or refuses it. */
export function applyPolicy(
  given: AskedRequest,
  caller: Caller,
  { name, adapter, model, fimTemplate }: Offer,
  dropped: Dropped,
): Allowed {
  checkTask(given, model.task);
  const { policy } = caller;
  const bound = isReader(caller) ? bindReader(given, policy.reader) : undefined;
  const leeway = { ignorable: policy.ignoreFields ?? [], dropped };
  const asked = withSuffix(bound?.request ?? given, fimTemplate, leeway);
  if (bound && given.topLogprobs !== undefined) dropped.add("logprobs");
  const limit = Math.min(asked.maxOutputTokens ?? Infinity, policy.maxOutputTokens ?? Infinity);
  for (const name of given.unmet ?? []) leaveOut(name, leeway);
  const isStock = model.engineName !== "embedded" && model.engineName !== "worker";
  const request = Object.assign({}, asked, {
    model: name,
    adapter,
    priority: priorityOf(given, caller),
    extraFields: sortExtraFields(asked.extraFields, model.engine.allowedFields, leeway, isStock),
    mayLoseImages: leeway.ignorable.includes("images"),
    maxOutputTokens: limit < MAX_OUTPUT_TOKENS ? limit : undefined,
    narrowing: narrowingOf(given.narrowing, caller),
  });
  const lacks = model.engine.lacks(request);
  checkPromptFields(request, lacks, policy.padding !== undefined);
  // An image's time cannot be foreseen, so no deadline could hide a hit.
  const images = lacks.images || policy.padding !== undefined;
  return { request: degrade(request, { ...lacks, images }, leeway), contract: bound?.contract };
}

/** A request can lower its policy's priority, and never raise it. */
export function priorityOf({ priority }: InferenceRequest, { policy }: Caller): Priority {
  return priority === "batch" ? priority : policy.priority;
}

/**
 * A cache key splits a domain wherever an end user would. It goes in the salt, since clients make one
 * for each conversation, and each end user gets a budget of cache and session labels of its own.
 */
export function narrowingOf(
  { salt, endUsers, cacheKeys }: CallerNames,
  { policy }: Caller,
): RequestNarrowing {
  if (policy.endUsers === "ignore") return { salt };
  if (isPerUser(policy.scope)) return { salt: saltWith(salt, cacheKeys), endUsers };
  return { salt, endUsers, perUserSalt: policy.padding && saltWith(salt, cacheKeys) };
}

function checkTask({ pooling }: InferenceRequest, task: Task): void {
  if ((pooling?.task ?? "generate") === task) return;
  const use =
    task === "generate" ? "generates text, and takes no other requests" : `is for /v1/${task} only`;
  throw new GatewayError("invalid_request", `This model ${use}.`, { param: "model" });
}

export function checkEndUser({ narrowing }: InferenceRequest, { policy }: Caller): void {
  if (policy.endUsers !== "require" || narrowing.endUsers?.some((name) => name.trim())) return;
  throw new GatewayError(
    "end_user_required",
    "This policy needs each request to name its end user, in user, safety_identifier or " +
      "metadata.user_id.",
    { param: "user" },
  );
}

/** Agents ask for far more output than they use. What they do use is charged afterwards. */
export function outputToReserve(asked: InferenceRequest, { policy }: Caller): number | undefined {
  const { maxOutputTokens: limit } = asked;
  return limit && Math.min(limit, policy.maxOutputTokens ?? RESERVED_OUTPUT_TOKENS);
}
