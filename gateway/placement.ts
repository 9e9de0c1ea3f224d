import { placeInDomain } from "../kvcache/domain.ts";
import type { Deployment } from "./deployment.ts";
import type { Engine, Job } from "./fleet/replica.ts";
import { sortExtraFields } from "./isolation/extra-fields.ts";
import { type Caller, claimOf } from "./keyring.ts";
import { type InferenceRequest, systemTextOf } from "./request.ts";

export interface Admitted {
  readonly request: Job["request"];
  readonly ignoredFields: readonly string[];
}

/** Cuts a request down to what its policy and engine allow, or refuses it. */
export function admit(asked: InferenceRequest, { policy }: Caller, engine: Engine): Admitted {
  const { allowed, ignored } = sortExtraFields(asked.extraFields, engine.allowedFields);
  const limit = policy.maxOutputTokens;
  const maxOutputTokens = Math.min(asked.maxOutputTokens ?? limit, limit);
  const request = { ...asked, extraFields: allowed, maxOutputTokens };
  engine.checkSupport(request);
  return { request, ignoredFields: ignored };
}

/** The only source of jobs, so that no API and no engine can go around a domain. */
export function place(
  request: Job["request"],
  caller: Caller,
  session: string | undefined,
  { secret, publicPrompts }: Deployment,
): Job {
  const claim = claimOf(caller, { ...request.narrowing, session });
  return {
    request,
    claim,
    placement: placeInDomain(secret, claim),
    publicPrompt: publicPrompts.match(caller.identity.tenant, systemTextOf(request.input)),
  };
}

/** The same job in a domain that no other request is in. */
export function withoutReuse(job: Job, secret: string): Job {
  const claim = { ...job.claim, scope: "request" } as const;
  return { ...job, claim, placement: placeInDomain(secret, claim) };
}
