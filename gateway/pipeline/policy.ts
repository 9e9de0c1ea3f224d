import type { InferenceRequest } from "../core/request.ts";
import type { Engine } from "../engines/replica.ts";
import { bindReader, type Contract } from "../guards/reader/contract.ts";
import { type Caller, isReader } from "../identity/caller.ts";
import type { AllowedRequest } from "../isolation/placement.ts";
import { sortExtraFields } from "./extra-fields.ts";

export interface Allowed {
  readonly request: AllowedRequest;
  /** For a reader. */
  readonly contract: Contract | undefined;
  readonly ignoredFields: readonly string[];
}

/** Cuts a request down to what its policy, its role and its engine allow, or refuses it. */
export function applyPolicy(given: InferenceRequest, caller: Caller, engine: Engine): Allowed {
  const { policy } = caller;
  const bound = isReader(caller) ? bindReader(given, policy.reader) : undefined;
  const asked = bound?.request ?? given;
  const { allowed, ignored } = sortExtraFields(asked.extraFields, engine.allowedFields);
  const limit = policy.maxOutputTokens;
  const maxOutputTokens = Math.min(asked.maxOutputTokens ?? limit, limit);
  const request = Object.assign({}, asked, { extraFields: allowed, maxOutputTokens });
  engine.checkSupport(request);
  return { request, contract: bound?.contract, ignoredFields: ignored };
}
