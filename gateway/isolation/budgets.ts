import { derive, type Field } from "../../kvcache/derive.ts";
import {
  type DomainSpec,
  endUsersOf,
  isPerUser,
  partyFields,
  partyIdOf,
} from "../../kvcache/domain.ts";
import { type Budget, DEFAULT_SHARE, reservedTokens } from "../../proto/config/models.ts";
import type { Account } from "../../proto/worker/generated/kvfence/v1/Account.ts";
import type { Reserve } from "../../proto/worker/generated/kvfence/v1/Reserve.ts";
import { type Caller, domainSpecOf } from "../identity/caller.ts";

/** Below a tenant and its user comes the party that the key alone gives, which tells roles apart. */
const PARTY_LEVEL = 2;

/**
 * An account that the config's keys can reach. Those below it are sorted out only when asked for, since
 * doing it for thousands of keys at once would hold up requests whenever the keys change.
 */
class Node {
  budget: Budget | undefined;
  readonly #specs: DomainSpec[];
  readonly #level: number;
  #children: Map<string, Node> | undefined;
  /** The children that have a budget, or one below them. */
  readonly budgeted = new Set<Node>();

  constructor(specs: DomainSpec[], level: number) {
    this.#specs = specs;
    this.#level = level;
  }

  get children(): ReadonlyMap<string, Node> {
    if (this.#children !== undefined) return this.#children;
    this.#children = new Map();
    for (const spec of this.#level <= PARTY_LEVEL ? this.#specs : []) {
      const name = nameAt(this.#level, spec);
      const child = this.#children.get(name) ?? new Node([], this.#level + 1);
      child.#specs.push(spec);
      this.#children.set(name, child);
    }
    return this.#children;
  }

  get reservedTokens(): number {
    return Math.max(this.budget?.reserveTokens ?? 0, this.reservedBelowTokens);
  }

  get reservedBelowTokens(): number {
    let sum = 0;
    for (const child of this.budgeted) sum += child.reservedTokens;
    return sum;
  }
}

/** Turns a model's `budgets` and the default shares into the caps and reserves that an engine keeps. */
export class Budgets {
  readonly reserves: Reserve[] = [];
  readonly #secret: string;
  readonly #root: Node;
  readonly #applied: Budget[] = [];
  /** Tokens can name users that the config does not. */
  readonly #hasUnlistedCallers: boolean;

  constructor(secret: string, budgets: readonly Budget[], callers: readonly Caller[]) {
    this.#secret = secret;
    this.#hasUnlistedCallers = callers.some(({ identity }) => identity.issuer !== undefined);
    const specs = callers.map((caller) => domainSpecOf(caller));
    this.#root = new Node(
      specs.filter(({ scope }) => scope !== "request"),
      0,
    );
    for (const budget of budgets) this.#add(budget);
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
    return path.map((id, level) => {
      const node = parent?.children.get(nameAt(level, spec));
      // End users are not in the config, so there may always be several.
      const isAlone = node !== undefined && parent?.children.size === 1;
      const share =
        isAlone && !(this.#hasUnlistedCallers && parent !== this.#root) ? 1 : DEFAULT_SHARE;
      const unreservedTokens = Math.max(0, capTokens - (parent?.reservedBelowTokens ?? 0));
      capTokens =
        node?.budget?.capTokens ??
        (node?.reservedTokens ?? 0) + Math.floor(share * unreservedTokens);
      parent = node;
      return { id, capTokens };
    });
  }

  #pathOf(spec: DomainSpec): string[] {
    const keyParty = partyIdOf(this.#secret, { ...spec, narrowing: {} });
    return [...ownersOf(spec).map((owner) => this.#idOf(owner)), keyParty];
  }

  #add(budget: Budget): void {
    const owners = [[budget.tenant]];
    if (budget.user !== undefined) owners.push([budget.tenant, budget.user]);
    const path = owners.map((owner) => this.#idOf(owner));
    let node = this.#root;
    for (const owner of owners) {
      const child = node.children.get(JSON.stringify(owner));
      // Its tenant uses other replicas.
      if (child === undefined) return;
      node.budgeted.add(child);
      node = child;
    }
    node.budget = budget;
    this.#applied.push(budget);
    if (budget.reserveTokens !== undefined)
      this.reserves.push({ path, tokens: budget.reserveTokens });
  }

  #idOf(names: readonly Field[]): string {
    return derive(this.#secret, "account", names);
  }
}

/** The tenant, and then the user. */
function ownersOf({ scope, identity }: DomainSpec): Field[][] {
  const tenant = scope === "shared" ? undefined : identity.tenant;
  const user = isPerUser(scope) ? identity.user : undefined;
  const issuer = scope === "shared" || identity.issuer === undefined ? [] : [identity.issuer];
  return [[tenant], [tenant, user, ...issuer]];
}

function nameAt(level: number, spec: DomainSpec): string {
  return JSON.stringify(ownersOf(spec)[level] ?? partyFields({ ...spec, narrowing: {} }));
}
