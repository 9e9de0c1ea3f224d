import { derive } from "../../kvcache/derive.ts";
import { partyIdOf } from "../../kvcache/domain.ts";
import { tagsOf } from "../../kvcache/purge.ts";
import type { Account } from "../../proto/worker/generated/kvfence/v1/Account.ts";
import type { Budgets } from "./budgets.ts";
import type { Job } from "./job.ts";

/** Who pays for a request's blocks, and what a purge finds them by. It holds keyed hashes, no names. */
export interface Owner {
  readonly party: string;
  readonly accounts: Account[];
  readonly purgeTags: string[];
  readonly revision: number | undefined;
}

/** `privateTokens` is the room that public prompts leave in the cache. */
export function ownerOf(
  { spec }: Job,
  secret: string,
  budgets: Pick<Budgets, "accountsOf">,
  privateTokens: number,
): Owner {
  return {
    party: partyIdOf(secret, spec),
    accounts: budgets.accountsOf(spec, privateTokens),
    purgeTags: keyedTags(secret, spec.identity.tenant, tagsOf(spec)),
    revision: spec.epoch?.revision,
  };
}

export function keyedTags(secret: string, tenant: string, tags: readonly string[]): string[] {
  return tags.map((tag) => derive(secret, "purge", [tenant, tag]).slice(0, 32));
}
