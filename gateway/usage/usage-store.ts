import { sha256Hex } from "../../proto/support/bearer-token.ts";
import type { Caller } from "../identity/caller.ts";
import { partOf } from "../limits/own-use.ts";
import type { Counts } from "./counts.ts";

/** What a gateway has set aside stops counting this long after it was last heard of. */
export const HOLD_LEASE_MS = 15_000;

/** Whose use a row counts. A part that a request lacks is empty. */
export type Account = readonly [tenant: string, user: string, key: string, model: string];

export type Rows = ReadonlyMap<string, Counts>;

export interface Batch {
  /** Counts up from 1 in each process. A batch that is sent again has the same number. */
  readonly sequence: number;
  /** By table, and then by row. */
  readonly additions: ReadonlyMap<string, Rows>;
}

/** Sums that several gateways add to. A table is named for its period, or by `totalsAt`. */
export interface UsageStore {
  /** Counts a batch once, however often it is sent. */
  add(batch: Batch): Promise<void>;
  /** All of a table's rows, or those named. */
  read(table: string, ids?: readonly string[]): Promise<Map<string, Counts>>;
  /** Deletes the tables whose periods ended before this time. Nothing else ever deletes one. */
  sweep(beforeMs: number): Promise<void>;
  /**
   * Replaces what this gateway has set aside in each of these rows, and only then reads what the
   * other gateways have in them. Of two that do so at once, at least one sees the other.
   */
  exchangeHolds(own: Rows): Promise<Map<string, Counts>>;
}

/** Hours and days have a row for each account. Totals have one for each holder of a budget. */
export function holderRowsOf([tenant, user, key]: Account): string[] {
  const keyRows = key ? [holderRowOf({ tenant, key })] : [];
  return [holderRowOf({ tenant }), ...keyRows, holderRowOf({ tenant, user })];
}

export function holderRowOf(holder: { tenant: string; key?: string; user?: string }): string {
  const { tenant, key = "", user } = holder;
  return JSON.stringify(user === undefined ? [tenant, key] : [tenant, key, user]);
}

/**
 * One key, or one user of an issuer or a proxy. Neither its name nor its user's is enough to tell it by.
 * A token for one session has none: it may not read the others, and a row for each would have no bound.
 */
export function spenderOf(caller: Caller): string | undefined {
  const { issuer, session } = caller.identity;
  const isForSession = session !== undefined && caller.policy.scope === "session";
  return issuer !== undefined && isForSession ? undefined : caller.keyId + partOf(caller);
}

/** Totals also have a row for each spender, which is all that it may read of them. */
export function callerRowOf(tenant: string, spender: string): string {
  return JSON.stringify([tenant, "", "", sha256Hex(spender).slice(0, 32)]);
}
