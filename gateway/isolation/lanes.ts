import { derive } from "../../kvcache/derive.ts";
import type { DomainSpec } from "../../kvcache/domain.ts";
import type { Budget } from "../../proto/config/models.ts";
import type { Account } from "../../proto/worker/generated/kvfence/v1/Account.ts";
import type { Reserve } from "../../proto/worker/generated/kvfence/v1/Reserve.ts";
import { BLOCK_TOKENS, COMMON_LANE } from "../../proto/worker/settings.ts";
import { type Caller, domainSpecOf } from "../identity/caller.ts";
import { Budgets } from "./budgets.ts";

const COMMON_ROOM = "common lane";

export function laneNumberOf(lanes: readonly string[], tenant: string): number {
  const index = lanes.indexOf(tenant);
  return index < 0 ? COMMON_LANE : index + 1;
}

export function hasCommonLane(lanes: readonly string[], callers: readonly Caller[]): boolean {
  return callers.some(({ identity }) => !lanes.includes(identity.tenant));
}

/**
 * Budgets under lanes. Each lane has its reserves and an equal part of the rest as a room of its own,
 * so how much it can cache never depends on what another holds. The usual rules apply inside a room.
 */
export class LaneBudgets {
  readonly reserves: Reserve[];
  /** By tenant, not by position: a worker keeps its accounts when the list is reordered. */
  readonly #roomIds: ReadonlyMap<string, string>;
  readonly #rooms = new Map<string, Budgets>();

  constructor(
    secret: string,
    { lanes, budgets }: { lanes: readonly string[]; budgets: readonly Budget[] },
    callers: readonly Caller[],
  ) {
    this.#roomIds = new Map(lanes.map((tenant) => [tenant, derive(secret, "lane room", [tenant])]));
    const roomOf = (caller: Caller): string => this.#roomOf(domainSpecOf(caller));
    for (const room of new Set(callers.map(roomOf))) {
      const own = callers.filter((caller) => roomOf(caller) === room);
      this.#rooms.set(room, new Budgets(secret, budgets, own));
    }
    this.reserves = [...this.#rooms].flatMap(([room, { reserves }]) =>
      reserves.map(({ path = [], tokens }) => ({ path: [room, ...path], tokens })),
    );
  }

  accountsOf(spec: DomainSpec, privateTokens: number): Account[] {
    const room = this.#roomOf(spec);
    const budgets = this.#rooms.get(room);
    // A request that began before a reload may belong to a room that is gone.
    if (budgets === undefined) return [{ id: room, capTokens: 0 }];

    let unreservedTokens = privateTokens;
    for (const each of this.#rooms.values()) unreservedTokens -= each.reservedTokens(BLOCK_TOKENS);
    const partTokens = Math.max(0, Math.floor(unreservedTokens / this.#rooms.size));
    const capTokens = budgets.reservedTokens(BLOCK_TOKENS) + partTokens;
    return [{ id: room, capTokens }, ...budgets.accountsOf(spec, capTokens)];
  }

  /** What scope `shared` caches is no one tenant's. */
  #roomOf({ scope, identity }: DomainSpec): string {
    return scope === "shared" ? COMMON_ROOM : (this.#roomIds.get(identity.tenant) ?? COMMON_ROOM);
  }
}
