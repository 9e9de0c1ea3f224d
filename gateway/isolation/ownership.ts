import { derive } from "../../kvcache/derive.ts";
import { type DomainSpec, partyIdOf } from "../../kvcache/domain.ts";
import { tagsOf } from "../../kvcache/purge.ts";
import type { Account } from "../../proto/worker/generated/kvfence/v1/Account.ts";
import type { Budgets } from "./budgets.ts";
import type { Registrant } from "./prefixes/prefix.ts";

/** Who pays for a request's blocks, and what a purge finds them by. It holds keyed hashes, no names. */
export interface Owner {
  readonly party: string;
  readonly accounts: Account[];
  readonly purgeTags: string[];
  readonly revision: number | undefined;
}

/** `privateTokens` is the room that public prompts leave in the cache. */
export function ownerOf(
  { spec }: { readonly spec: DomainSpec },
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

/** Who pays for an application's prefix. */
export interface PrefixOwner extends Owner {
  /** What all the prefixes of its tenant may take together. */
  readonly allowance: Account;
}

/** The other half of a tenant's cap is left for its conversations. */
const PREFIXES_SHARE = 1 / 2;

export function prefixOwnerOf(
  registrant: Registrant,
  secret: string,
  budgets: Pick<Budgets, "accountsOf">,
  privateTokens: number,
): PrefixOwner {
  const owner = ownerOf(registrant, secret, budgets, privateTokens);
  // The last three are the tenant's, the user's and the key's. A lane's room may come before them.
  const { id, capTokens = 0 } = owner.accounts.at(-3) ?? {};
  return { ...owner, allowance: { id, capTokens: Math.floor(PREFIXES_SHARE * capTokens) } };
}

export function keyedTags(secret: string, tenant: string, tags: readonly string[]): string[] {
  return tags.map((tag) => derive(secret, "purge", [tenant, tag]).slice(0, 32));
}
