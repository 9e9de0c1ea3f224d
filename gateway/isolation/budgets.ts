import { setImmediate } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { derive, type Field } from "../../kvcache/derive.ts";
import { type DomainSpec, endUsersOf, partyIdOf } from "../../kvcache/domain.ts";
import { MAX_FLOORS, USEFUL_FLOOR_TOKENS } from "../../kvcache/floors.ts";
import { type Budget, DEFAULT_SHARE } from "../../proto/config/models.ts";
import type { Account } from "../../proto/worker/generated/kvfence/v1/Account.ts";
import type { Reserve } from "../../proto/worker/generated/kvfence/v1/Reserve.ts";
import { type Caller, domainSpecOf, sharesUnderPadding } from "../identity/caller.ts";
import { AccountTree, nameAt, ownersOf } from "./account-tree.ts";
import { type Grain, longestIn, type Room } from "./room.ts";

const RESERVES_PER_TURN = 128;

/** Every replica needs the same ids again whenever the keys change. No request looks here. */
const reserveIds = new LRUCache<string, string>({ max: 2 * MAX_FLOORS });

/** What an engine is to keep free. */
export interface Reservation {
  /** Those of the config, with the floors added. */
  readonly reserves: Reserve[];
  /** Absent where no tenant shares its room with another. */
  readonly floors?: Floors;
}

export interface Floors {
  readonly tenantCount: number;
  /** Each tenant's. */
  readonly tokens: number;
}

/** Turns a model's `budgets` and the default shares into the caps and reserves that an engine keeps. */
export class Budgets {
  readonly #secret: string;
  readonly #root: AccountTree;
  /** Tokens can name users that the config does not. */
  readonly #hasUnlistedCallers: boolean;

  static async of(
    secret: string,
    budgets: readonly Budget[],
    callers: readonly Caller[],
  ): Promise<Budgets> {
    const made = new Budgets(secret, callers);
    await made.#root.sortOutLarge();
    for (const budget of budgets) made.#add(budget);
    return made;
  }

  private constructor(secret: string, callers: readonly Caller[]) {
    this.#secret = secret;
    this.#hasUnlistedCallers = callers.some(({ identity }) => identity.issuer !== undefined);
    const specs = callers.map((caller) => domainSpecOf(caller));
    this.#root = new AccountTree(
      specs.filter(({ scope }) => scope !== "request"),
      0,
    );
  }

  /** What the config's reserves take from a cache, in which each needs whole blocks. */
  reservedTokens(blockTokens: number, checkpoint?: Grain["checkpoint"]): number {
    return this.#root.takenBelowTokens({ blockTokens, checkpoint });
  }

  /** The floors only ever divide what the config's reserves leave of `room`, so they always fit. */
  async reservation(room: Room): Promise<Reservation> {
    const reserves: Reserve[] = [];
    for (const { owners, tokens } of this.#root.claims(room, { floors: MAX_FLOORS })) {
      reserves.push({ path: owners.map((owner) => this.#reserveIdOf(owner)), tokens });
      if (reserves.length % RESERVES_PER_TURN === 0) await setImmediate();
    }
    const tenantCount = this.#root.children.size;
    if (tenantCount < 2) return { reserves };
    const tokens = longestIn(this.#root.floorTokens(room), room);
    return { reserves, floors: { tenantCount, tokens } };
  }

  /** The nested caps on a request's party, given the room that public prompts leave. */
  accountsOf(spec: DomainSpec, privateTokens: number): Account[] {
    const path = this.#pathOf(spec);
    const endUsers = endUsersOf(spec);
    if (endUsers.length > 0) path.push(this.#idOf([path.at(-1), ...endUsers]));

    let parent: AccountTree | undefined = this.#root;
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
    const names = [budget.tenant];
    if (budget.user !== undefined) names.push(JSON.stringify([budget.tenant, budget.user]));
    let node = this.#root;
    for (const name of names) {
      const child = node.children.get(name);
      // Its tenant uses other replicas.
      if (child === undefined) return;
      node.budgeted.add(child);
      node = child;
    }
    node.budget = budget;
  }

  #reserveIdOf(names: readonly Field[]): string {
    const key = JSON.stringify([this.#secret, names]);
    const id = reserveIds.get(key) ?? this.#idOf(names);
    reserveIds.set(key, id);
    return id;
  }

  #idOf(names: readonly Field[]): string {
    return derive(this.#secret, "account", names);
  }
}

/** Adds, for a caller whose jobs may be narrowed to its own text, the account that those are charged to. */
export function budgetedCallers(context: {
  readonly callers: readonly Caller[];
  readonly narrowsPadded?: boolean;
}): readonly Caller[] {
  const { callers, narrowsPadded } = context;
  if (!narrowsPadded) return callers;
  const narrowed = callers
    .filter((caller) => sharesUnderPadding(caller) && caller.identity.user !== undefined)
    .map((caller): Caller => ({ ...caller, policy: { ...caller.policy, scope: "user" } }));
  return [...callers, ...narrowed];
}

/** Says so if the tenants are too many for their floors to hold a prompt. */
export function floorShortage(floors: Floors | undefined): string | undefined {
  if (floors === undefined || floors.tokens >= USEFUL_FLOOR_TOKENS) return undefined;
  const { tenantCount, tokens } = floors;
  return `${tenantCount} tenants share the cache, so each is sure of only ${tokens} tokens beyond its reserve`;
}
