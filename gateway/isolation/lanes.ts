import { derive } from "../../kvcache/derive.ts";
import type { DomainSpec } from "../../kvcache/domain.ts";
import type { Budget } from "../../proto/config/models.ts";
import type { LanePacing } from "../../proto/config/padding.ts";
import type { Account } from "../../proto/worker/generated/kvfence/v1/Account.ts";
import type { Reserve } from "../../proto/worker/generated/kvfence/v1/Reserve.ts";
import { BLOCK_TOKENS, COMMON_LANE } from "../../proto/worker/settings.ts";
import { type Caller, domainSpecOf } from "../identity/caller.ts";
import { Budgets, type Floors, type Reservation } from "./budgets.ts";
import type { Room } from "./room.ts";

const COMMON_ROOM = "common lane";

export function laneNumberOf(lanes: readonly string[], tenant: string): number {
  const index = lanes.indexOf(tenant);
  return index < 0 ? COMMON_LANE : index + 1;
}

export function hasCommonLane(lanes: readonly string[], callers: readonly Caller[]): boolean {
  return callers.some(({ identity }) => !lanes.includes(identity.tenant));
}

export function laneCountOf(lanes: readonly string[], callers: readonly Caller[]): number {
  return lanes.length + Number(hasCommonLane(lanes, callers));
}

/** Where the gateway keeps the lanes. All must fit in the engine at once, so there may be none. */
export function maxRunningPerLane(
  pacing: LanePacing,
  laneCount: number,
  engineMaxRunning: number,
): number {
  return Math.min(pacing.maxRunningRequests, Math.floor(engineMaxRunning / laneCount));
}

/**
 * Budgets under lanes. Each lane has its reserves and an equal part of the rest as a room of its own,
 * so how much it can cache never depends on what another holds. The usual rules apply inside a room.
 */
export class LaneBudgets {
  /** By tenant, not by position: a worker keeps its accounts when the list is reordered. */
  readonly #roomIds: ReadonlyMap<string, string>;
  readonly #rooms = new Map<string, Budgets>();

  static async of(
    secret: string,
    { lanes, budgets }: { lanes: readonly string[]; budgets: readonly Budget[] },
    callers: readonly Caller[],
  ): Promise<LaneBudgets> {
    const made = new LaneBudgets(secret, lanes);
    const byRoom = new Map<string, Caller[]>();
    for (const caller of callers) {
      const room = made.#roomOf(domainSpecOf(caller));
      if (byRoom.get(room)?.push(caller) === undefined) byRoom.set(room, [caller]);
    }
    for (const [room, own] of byRoom) made.#rooms.set(room, await Budgets.of(secret, budgets, own));
    return made;
  }

  private constructor(secret: string, lanes: readonly string[]) {
    this.#roomIds = new Map(lanes.map((tenant) => [tenant, derive(secret, "lane room", [tenant])]));
  }

  reservedTokens(blockTokens: number): number {
    let sum = 0;
    for (const each of this.#rooms.values()) sum += each.reservedTokens(blockTokens);
    return sum;
  }

  /** Each room is a reserve too, so a new floor inside one takes nothing from another. */
  async reservation({ tokens: privateTokens, blockTokens }: Room): Promise<Reservation> {
    const reserves: Reserve[] = [];
    let floors: Floors | undefined;
    for (const [room, budgets] of this.#rooms) {
      const sizeTokens = this.#sizeOf(budgets, privateTokens);
      const tokens = sizeTokens - (sizeTokens % blockTokens);
      if (tokens > 0) reserves.push({ path: [room], tokens });
      const inner = await budgets.reservation({ tokens, blockTokens });
      for (const { path = [], tokens } of inner.reserves) {
        reserves.push({ path: [room, ...path], tokens });
      }
      floors ??= inner.floors;
    }
    return { reserves, floors };
  }

  accountsOf(spec: DomainSpec, privateTokens: number): Account[] {
    const room = this.#roomOf(spec);
    const budgets = this.#rooms.get(room);
    // Around a reload, a request may belong to a room that is gone, or not made yet.
    if (budgets === undefined) return [{ id: room, capTokens: 0 }];

    const capTokens = this.#sizeOf(budgets, privateTokens);
    return [{ id: room, capTokens }, ...budgets.accountsOf(spec, capTokens)];
  }

  #sizeOf(room: Budgets, privateTokens: number): number {
    const unreservedTokens = privateTokens - this.reservedTokens(BLOCK_TOKENS);
    const partTokens = Math.max(0, Math.floor(unreservedTokens / this.#rooms.size));
    return room.reservedTokens(BLOCK_TOKENS) + partTokens;
  }

  /** What scope `shared` caches is no one tenant's. */
  #roomOf({ scope, identity }: DomainSpec): string {
    return scope === "shared" ? COMMON_ROOM : (this.#roomIds.get(identity.tenant) ?? COMMON_ROOM);
  }
}
