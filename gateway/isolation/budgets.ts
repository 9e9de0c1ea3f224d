import { derive, type Field } from "../../kvcache/derive.ts";
import { type Claim, endUsersOf, isPerUser } from "../../kvcache/domain.ts";
import type { Budget } from "../../proto/config/models.ts";
import type { Account } from "../../proto/generated/kvfence/v1/Account.ts";
import type { Reserve } from "../../proto/generated/kvfence/v1/Reserve.ts";
import type { Caller } from "../keyring.ts";

/** By default, one among several may fill this much of the level above it. */
const DEFAULT_SHARE = 0.5;

/** The tenant, then the user. Scope `shared` has no tenant, and it and scope `tenant` no user. */
type Names = readonly [tenant: Field, user: Field];

/** Turns a model's `budgets` and the default shares into the caps and reserves that a worker keeps. */
export class Budgets {
  readonly reserves: readonly Reserve[];
  readonly #secret: string;
  readonly #byAccount = new Map<string, Budget>();
  readonly #usersByTenant = new Map<Field, Set<Field>>();

  constructor(secret: string, budgets: readonly Budget[], callers: readonly Caller[]) {
    this.#secret = secret;
    for (const { identity, policy } of callers) {
      if (policy.scope === "request") continue;
      const [tenant, user] = namesOf({ scope: policy.scope, identity, narrowing: {} });
      this.#usersByTenant.set(
        tenant,
        (this.#usersByTenant.get(tenant) ?? new Set<Field>()).add(user),
      );
    }
    const reserves: Reserve[] = [];
    for (const budget of budgets) {
      const path = [this.#idOf([budget.tenant])];
      if (budget.user !== undefined) path.push(this.#idOf([budget.tenant, budget.user]));
      this.#byAccount.set(path.at(-1) ?? "", budget);
      if (budget.reserveTokens !== undefined) reserves.push({ path, tokens: budget.reserveTokens });
    }
    this.reserves = reserves;
  }

  /** The nested caps on a request's party, given the room that public prompts leave. */
  accountsOf(claim: Claim, privateTokens: number): Account[] {
    const [tenant, user] = namesOf(claim);
    const endUsers = endUsersOf(claim);
    const levels = [
      { names: [tenant], isAlone: this.#usersByTenant.size <= 1 },
      { names: [tenant, user], isAlone: (this.#usersByTenant.get(tenant)?.size ?? 0) <= 1 },
    ];
    if (endUsers.length > 0) levels.push({ names: [tenant, user, ...endUsers], isAlone: false });

    let capTokens = privateTokens;
    return levels.map(({ names, isAlone }) => {
      const id = this.#idOf(names);
      const budget = this.#byAccount.get(id);
      const defaultTokens = Math.floor(capTokens * (isAlone ? 1 : DEFAULT_SHARE));
      capTokens = budget?.capTokens ?? Math.max(defaultTokens, budget?.reserveTokens ?? 0);
      return { id, capTokens };
    });
  }

  #idOf(names: readonly Field[]): string {
    return derive(this.#secret, "account", names);
  }
}

function namesOf({ scope, identity }: Claim): Names {
  return [
    scope === "shared" ? undefined : identity.tenant,
    isPerUser(scope) ? identity.user : undefined,
  ];
}
