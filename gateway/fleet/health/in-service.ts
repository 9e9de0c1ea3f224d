import type { ReplicaLoad } from "../replica-load.ts";

/**
 * Those of a pool that are not left out. If none of them is ready, it is the whole pool, as in Envoy's
 * panic mode: a replica that seems hung may only be busy, and waiting beats a certain failure.
 */
export function inService(pool: readonly ReplicaLoad[]): readonly ReplicaLoad[] {
  if (!pool.some(isLeftOut)) return pool;
  const others = pool.filter((load) => !isLeftOut(load));
  return others.some(({ replica }) => replica.isReady) ? others : pool;
}

export function isLeftOut({ replica }: ReplicaLoad): boolean {
  return replica.liveness?.fault !== undefined;
}

/** It is left out, or down. */
export function isLost({ replica }: ReplicaLoad): boolean {
  return replica.liveness?.isLost === true;
}
