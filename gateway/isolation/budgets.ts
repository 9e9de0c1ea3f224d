import { derive, type Field } from "../../kvcache/derive.ts";
import { type DomainSpec, endUsersOf, isPerUser, partyIdOf } from "../../kvcache/domain.ts";
import { type Budget, DEFAULT_SHARE, reservedTokens } from "../../proto/config/models.ts";
import type { Account } from "../../proto/worker/generated/kvfence/v1/Account.ts";
import type { Reserve } from "../../proto/worker/generated/kvfence/v1/Reserve.ts";
import { type Caller, domainSpecOf } from "../identity/caller.ts";

/** An account that the config's keys can reach. */
interface Node {
  readonly children: Map<string, Node>;
  budget?: Budget;
  /** The sum of what each child has reserved. */
  reservedBelowTokens: number;
}

/** Turns a model's `budgets` and the default shares into the caps and reserves that an engine keeps. */
export class Budgets {
  readonly reserves: Reserve[] = [];
  readonly #secret: string;
  readonly #root = newNode();
  readonly #applied: Budget[] = [];
  /** Tokens can name users that the config does not. */
  readonly #hasUnlistedCallers: boolean;

  constructor(secret: string, budgets: readonly Budget[], callers: readonly Caller[]) {
    this.#secret = secret;
    this.#hasUnlistedCallers = callers.some(({ identity }) => identity.issuer !== undefined);
    for (const spec of callers.map((caller) => domainSpecOf(caller))) {
      if (spec.scope === "request") continue;
      let node = this.#root;
      for (const id of this.#pathOf(spec)) {
        const child = node.children.get(id) ?? newNode();
        node.children.set(id, child);
        node = child;
      }
    }
    for (const budget of budgets) this.#add(budget);
    sumReserves(this.#root);
  }

  /** What the reserves take from a cache, in which each needs whole blocks. */
  reservedTokens(blockTokens: number): number {
    return reservedTokens(this.#applied, blockTokens);
  }

  /** The nested caps on a request's party, given the room that public prompts leave. */
  accountsOf(spec: DomainSpec, privateTokens: number): Account[] {
    const path = this.#pathOf(spec);
    const endUsers = endUsersOf(spec);
    if (endUsers.length > 0) path.push(this.#idOf([path.at(-1), ...endUsers]));

    let parent: Node | undefined = this.#root;
    let capTokens = privateTokens;
    return path.map((id) => {
      const node = parent?.children.get(id);
      // End users are not in the config, so there may always be several.
      const isAlone = node !== undefined && parent?.children.size === 1;
      const share =
        isAlone && !(this.#hasUnlistedCallers && parent !== this.#root) ? 1 : DEFAULT_SHARE;
      const unreservedTokens = Math.max(0, capTokens - (parent?.reservedBelowTokens ?? 0));
      capTokens =
        node?.budget?.capTokens ?? reservedBy(node) + Math.floor(share * unreservedTokens);
      parent = node;
      return { id, capTokens };
    });
  }

  /** The tenant, the user, and the party that the key alone gives, which tells roles apart. */
  #pathOf(spec: DomainSpec): string[] {
    const { scope, identity } = spec;
    const tenant = scope === "shared" ? undefined : identity.tenant;
    const user = isPerUser(scope) ? identity.user : undefined;
    const keyParty = partyIdOf(this.#secret, { ...spec, narrowing: {} });
    const issuer = scope === "shared" || identity.issuer === undefined ? [] : [identity.issuer];
    return [this.#idOf([tenant]), this.#idOf([tenant, user, ...issuer]), keyParty];
  }

  #add(budget: Budget): void {
    const path = [this.#idOf([budget.tenant])];
    if (budget.user !== undefined) path.push(this.#idOf([budget.tenant, budget.user]));
    const node = path.reduce<Node | undefined>(
      (parent, id) => parent?.children.get(id),
      this.#root,
    );
    // Its tenant uses other replicas.
    if (node === undefined) return;
    node.budget = budget;
    this.#applied.push(budget);
    if (budget.reserveTokens !== undefined)
      this.reserves.push({ path, tokens: budget.reserveTokens });
  }

  #idOf(names: readonly Field[]): string {
    return derive(this.#secret, "account", names);
  }
}

function newNode(): Node {
  return { children: new Map(), reservedBelowTokens: 0 };
}

function reservedBy(node: Node | undefined): number {
  return Math.max(node?.budget?.reserveTokens ?? 0, node?.reservedBelowTokens ?? 0);
}

function sumReserves(node: Node): void {
  for (const child of node.children.values()) {
    sumReserves(child);
    node.reservedBelowTokens += reservedBy(child);
  }
}
