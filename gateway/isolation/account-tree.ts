import { setImmediate } from "node:timers/promises";
import type { Field } from "../../kvcache/derive.ts";
import { type DomainSpec, isPerUser, partyFields } from "../../kvcache/domain.ts";
import { tenantFloorTokens, userFloorTokens } from "../../kvcache/floors.ts";
import type { Budget } from "../../proto/config/models.ts";
import { ANY } from "../identity/roster.ts";
import { type Grain, longestIn, type Room, roomFor } from "./room.ts";

/** Below a tenant and its user comes the party that the key alone gives, which tells roles apart. */
const PARTY_LEVEL = 2;
/** By level. Below these, callers choose the names, so no room can be kept for each. */
const FLOOR_RULES = [tenantFloorTokens, userFloorTokens];
const KEYS_PER_TURN = 2048;

interface Claim {
  /** Outermost first. */
  readonly owners: readonly Field[][];
  readonly tokens: number;
}

/**
 * An account that the config's keys can reach. Those below it are sorted out when first asked for, or
 * ahead by `sortOutLarge`: thousands of keys at once would hold up requests whenever the keys change.
 */
export class AccountTree {
  budget: Budget | undefined;
  readonly #specs: DomainSpec[];
  readonly #level: number;
  readonly #children = new Map<Field, AccountTree>();
  #sortedCount = 0;
  /** The children that have a budget, or one below them. */
  readonly budgeted = new Set<AccountTree>();

  constructor(specs: DomainSpec[], level: number) {
    this.#specs = specs;
    this.#level = level;
  }

  get children(): ReadonlyMap<Field, AccountTree> {
    if (this.#hasUnsorted) this.#sortOut(this.#specs.length);
    return this.#children;
  }

  /** Sorts out each account that has many keys, a few at a time. */
  async sortOutLarge(): Promise<void> {
    while (this.#hasUnsorted) {
      await setImmediate();
      this.#sortOut(KEYS_PER_TURN);
    }
    for (const child of this.#children.values()) {
      if (child.#specs.length > KEYS_PER_TURN) await child.sortOutLarge();
    }
  }

  get #hasUnsorted(): boolean {
    return this.#level <= PARTY_LEVEL && this.#sortedCount < this.#specs.length;
  }

  #sortOut(keyCount: number): void {
    const specs = this.#specs.slice(this.#sortedCount, this.#sortedCount + keyCount);
    this.#sortedCount += specs.length;
    for (const spec of specs) {
      const name = nameAt(this.#level, spec);
      const child = this.#children.get(name);
      if (child === undefined) this.#children.set(name, new AccountTree([spec], this.#level + 1));
      else child.#specs.push(spec);
    }
  }

  get reservedTokens(): number {
    return Math.max(this.budget?.reserveTokens ?? 0, this.reservedBelowTokens);
  }

  get reservedBelowTokens(): number {
    let sum = 0;
    for (const child of this.budgeted) sum += child.reservedTokens;
    return sum;
  }

  /** The room that each child gets beyond its reserve, when this account is sure of `tokens`. */
  floorTokens(room: Room): number {
    const { tokens, blockTokens } = room;
    const rule = FLOOR_RULES[this.#level];
    const spareTokens = Math.max(0, tokens - this.takenBelowTokens(room));
    // Where not even two would get one, the children need not be sorted out.
    if (rule === undefined || rule(spareTokens, 2, blockTokens) === 0) return 0;
    const { size } = this.children;
    return size === 1 ? spareTokens : rule(spareTokens, size, blockTokens);
  }

  /** The reserves and floors below this account. `allowance` counts down the floors still to give. */
  *claims(room: Room, allowance: { floors: number }): Generator<Claim> {
    const { blockTokens } = room;
    let floorTokens = this.floorTokens(room);
    if (floorTokens > 0 && this.children.size > allowance.floors) floorTokens = 0;
    if (floorTokens > 0) allowance.floors -= this.children.size;

    for (const child of floorTokens > 0 ? this.children.values() : this.budgeted) {
      const [spec] = child.#specs;
      const owners = spec === undefined ? [] : ownersOf(spec).slice(0, child.#level);
      // It stands for any name that a token gives, so no request would find its floor.
      if (owners.at(-1)?.includes(ANY)) continue;

      const { capTokens = Number.POSITIVE_INFINITY, reserveTokens = 0 } = child.budget ?? {};
      const ownTokens = child.#takenTokens(room);
      const usableTokens = roomFor(Math.floor(capTokens / blockTokens) * blockTokens, room);
      const sureTokens = Math.max(ownTokens, Math.min(ownTokens + floorTokens, usableTokens));
      // One that is alone has all the room anyway, and reserving it would shut out public prompts.
      const tokens = this.children.size === 1 ? reserveTokens : longestIn(sureTokens, room);
      if (tokens > 0) yield { owners, tokens };
      yield* child.claims({ ...room, tokens: sureTokens }, allowance);
    }
  }

  /** What its reserve takes from a cache, in which each needs whole blocks. */
  #takenTokens(grain: Grain): number {
    const ownTokens = roomFor(this.budget?.reserveTokens ?? 0, grain);
    return Math.max(ownTokens, this.takenBelowTokens(grain));
  }

  takenBelowTokens(grain: Grain): number {
    let sum = 0;
    for (const child of this.budgeted) sum += child.#takenTokens(grain);
    return sum;
  }
}

/** The tenant, and then the user. */
export function ownersOf(spec: DomainSpec): Field[][] {
  const { scope, identity } = spec;
  const tenant = tenantOf(spec);
  const user = isPerUser(scope) ? identity.user : undefined;
  const issuer = scope === "shared" || identity.issuer === undefined ? [] : [identity.issuer];
  return [[tenant], [tenant, user, ...issuer]];
}

function tenantOf({ scope, identity }: DomainSpec): Field {
  return scope === "shared" ? undefined : identity.tenant;
}

export function nameAt(level: number, spec: DomainSpec): Field {
  if (level === 0) return tenantOf(spec);
  return JSON.stringify(ownersOf(spec)[level] ?? partyFields({ ...spec, narrowing: {} }));
}
