import type { ModelFacts__Output as ModelFacts } from "../../../proto/generated/kvfence/v1/ModelFacts.ts";
import type { Reserve } from "../../../proto/generated/kvfence/v1/Reserve.ts";
import type { PublicPrompt } from "../../isolation/public-prompts.ts";
import type { WorkerClient } from "./client.ts";
import { refusalIn } from "./translation.ts";

/** A registration outlives a slow round of renewals, and lapses once no gateway wants it. */
const REGISTRATION_GRACE_MS = 600_000;

export interface Wanted {
  readonly prompts: readonly PublicPrompt[];
  readonly reserves: readonly Reserve[];
  readonly warmIntervalMs: number;
}

/** What one run of a worker has been given. */
export interface Preparation {
  readonly instanceId: string;
  /** The cache's room after public prompts. */
  readonly privateTokens: number;
  readonly pinnedPartitions: ReadonlySet<string>;
  readonly renewAtMs: number;
  readonly warnings: readonly string[];
}

/** Sets a worker's reserves, then computes and pins each public prompt, or renews it. */
export async function prepareWorker(
  client: WorkerClient,
  facts: ModelFacts,
  signal: AbortSignal,
  { prompts, reserves, warmIntervalMs }: Wanted,
): Promise<Preparation> {
  await client.setReserves(reserves, signal);

  const warnings: string[] = [];
  const pinnedPartitions = new Set<string>();
  const ttlMs = warmIntervalMs + REGISTRATION_GRACE_MS;
  let privateTokens = facts.cacheTokens;
  for (const { name, text, partition } of prompts) {
    try {
      const registration = await client.register({ partition, systemText: text, ttlMs }, signal);
      const { pinnedTokens, shareableTokens } = registration;
      privateTokens -= pinnedTokens;
      if (pinnedTokens > 0) pinnedPartitions.add(partition);
      if (pinnedTokens < shareableTokens) {
        warnings.push(
          `only ${pinnedTokens} of the ${shareableTokens} tokens of the public prompt ${name} ` +
            "fit in the cache; raise cacheTokens",
        );
      }
    } catch (error) {
      // A prompt that this model cannot take stays private text, which is the safer mode.
      const refusal = refusalIn(error);
      if (refusal === undefined) throw error;
      warnings.push(`the public prompt ${name} is not shared: ${refusal.message}`);
    }
  }
  const renewAtMs = performance.now() + warmIntervalMs;
  return { instanceId: facts.instanceId, privateTokens, pinnedPartitions, renewAtMs, warnings };
}
