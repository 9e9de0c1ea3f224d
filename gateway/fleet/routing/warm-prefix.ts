import type { Job } from "../../isolation/job.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import type { ReplicaLoad } from "../replica-load.ts";

/** The longest prefix that the job starts with and may read, of those that any of `loads` has warm. */
export function warmPrefixOf({ readable }: Job, loads: readonly ReplicaLoad[]): Prefix | undefined {
  return readable.prefixes.find(({ id }) => loads.some((load) => load.prefixTokens.has(id)));
}

/** How much of the job's prompt this replica has warm as a prefix. */
export function prefixTokensOn(load: ReplicaLoad, { readable }: Job): number {
  const warm = readable.prefixes.find(({ id }) => load.prefixTokens.has(id));
  return (warm && load.prefixTokens.get(warm.id)) ?? 0;
}
