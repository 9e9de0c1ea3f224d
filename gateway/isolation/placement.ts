import { placeInDomain } from "../../kvcache/domain.ts";
import { type InferenceRequest, systemTextOf } from "../core/request.ts";
import type { Engine, Job } from "../engines/replica.ts";
import { bindReader, type Contract } from "../guards/reader/contract.ts";
import { type Caller, domainSpecOf, isReader } from "../identity/caller.ts";
import { sortExtraFields } from "../pipeline/extra-fields.ts";
import type { Deployment } from "../server/deployment.ts";
import { epochOf, type Revocations } from "../state/revocations.ts";

export interface Allowed {
  readonly request: Job["request"];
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

/**
 * The only source of jobs, so that no API and no engine can go around a domain. Without the
 * revocations, any domain may have been purged, so the job gets one of its own.
 */
export function place(
  request: Job["request"],
  caller: Caller,
  session: string | undefined,
  revocations: Revocations | undefined,
  { secret, publicPrompts }: Deployment,
): Job {
  const { salt, endUsers } = request.narrowing;
  const narrowing = { session, salt, endUsers };
  const epoch = revocations && epochOf(revocations, domainSpecOf(caller, narrowing));
  const spec = domainSpecOf(caller, narrowing, epoch);
  return {
    request,
    spec,
    placement: placeInDomain(secret, revocations ? spec : { ...spec, scope: "request" }),
    publicPrompt: publicPrompts.match(caller.identity.tenant, systemTextOf(request.input)),
  };
}

/** State under scope `shared` could not be purged if one of its sources were retracted. */
export function withRetractableScope(caller: Caller): Caller {
  if (caller.policy.scope !== "shared") return caller;
  return { ...caller, policy: { ...caller.policy, scope: "request" } };
}

/** The same job in a domain that no other request is in. */
export function withoutReuse(job: Job, secret: string): Job {
  const spec = { ...job.spec, scope: "request" } as const;
  return { ...job, spec, placement: placeInDomain(secret, spec) };
}
