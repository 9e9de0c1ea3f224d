import { basename } from "node:path";
import type { Limits } from "../../../proto/config/limits.ts";
import type { InferenceRequest } from "../../core/request.ts";
import { type Caller, domainSpecOf } from "../../identity/caller.ts";
import type { JobFactory } from "../../isolation/job.ts";
import type { Audience } from "../../isolation/prefixes/prefix.ts";
import { readSavedRegistration } from "./saved-request.ts";

export interface SavedPrefix extends Pick<InferenceRequest, "model" | "input"> {
  readonly name: string;
}

/** Reads a body of `PUT /v1/prefixes/NAME`. The file's name stands for the prefix's. */
export function readSavedPrefix(file: string, limits: Limits): SavedPrefix {
  const { model, input } = readSavedRegistration(file, limits).request;
  return { name: basename(file, ".json"), model, input };
}

/** Has `jobs` match as if `caller` had registered these for the model of `request`. */
export function assumeRegistered(
  saved: readonly SavedPrefix[],
  jobs: JobFactory,
  caller: Caller,
  { model, adapter }: InferenceRequest,
): void {
  const { tenant } = caller.identity;
  const audience: Audience = { id: "saved", kind: "key", tenant };
  const common = {
    audience,
    within: [],
    adapter,
    registrant: { spec: domainSpecOf(caller), model },
  };
  const added = saved.map(({ name, input }, index) => ({
    ...common,
    id: `saved ${index}`,
    name,
    input: jobs.asSent(input, tenant),
  }));
  jobs.prefixes.apply({ added });
  jobs.applicationAudiencesOf = () => [audience];
}
