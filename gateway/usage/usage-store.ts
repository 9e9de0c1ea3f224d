import type { Counts } from "./counts.ts";

/** Part of every key's and file's name, so that a later format can lie beside this one. */
export const USAGE_FORMAT = "v1";

/** Whose use a row counts. A part that a request lacks is empty. */
export type Account = readonly [tenant: string, user: string, key: string, model: string];

export interface Batch {
  /** Counts up from 1 in each process. A batch that is sent again has the same number. */
  readonly sequence: number;
  /** By period, and then by row. */
  readonly additions: ReadonlyMap<string, ReadonlyMap<string, Counts>>;
  /** How long a period is kept after its end. */
  readonly retentionMs: number;
}

/** Sums that several gateways add to. */
export interface UsageStore {
  /** Counts a batch once, however often it is sent. */
  add(batch: Batch): Promise<void>;
  /** All of a period's rows, or those named. */
  read(period: string, ids?: readonly string[]): Promise<Map<string, Counts>>;
}

/** Hours and days have a row for each account. A month has one for each tenant, and each named key. */
export function monthRowsOf(tenant: string, key: string | undefined): string[] {
  return [monthRowOf(tenant), ...(key ? [monthRowOf(tenant, key)] : [])];
}

export function monthRowOf(tenant: string, key: string = ""): string {
  return JSON.stringify([tenant, key]);
}
