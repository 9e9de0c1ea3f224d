import type { ReplicaAddress } from "../../proto/config/fields.ts";
import { poolOf } from "../fleet/pools.ts";
import type { Caller } from "../identity/caller.ts";
import type { PublicPrompt } from "../isolation/public-prompts.ts";
import type { Logger } from "../log.ts";

/** What an engine's adapter knows of the deployment. */
export interface EngineContext {
  readonly modelName: string;
  readonly secret: string;
  readonly prompts: readonly PublicPrompt[];
  readonly callers: readonly Caller[];
  readonly log: Logger;
}

/** The same, cut down to the callers and prompts that can reach one replica. */
export interface ReplicaContext extends EngineContext {
  readonly name: string;
  readonly pool: string | undefined;
}

export function replicaContext(
  context: EngineContext,
  { url, pool }: ReplicaAddress,
  all: readonly ReplicaAddress[],
): ReplicaContext {
  const serves = (tenant: string): boolean => poolOf(tenant, all) === pool;
  return {
    ...context,
    name: url,
    pool,
    prompts: context.prompts.filter(({ tenant }) => tenant === undefined || serves(tenant)),
    callers: context.callers.filter(({ identity }) => serves(identity.tenant)),
    log: context.log.child({ replica: url }),
  };
}
