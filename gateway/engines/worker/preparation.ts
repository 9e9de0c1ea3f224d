import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import type { ModelFacts__Output as ModelFacts } from "../../../proto/worker/generated/kvfence/v1/ModelFacts.ts";
import type { Reserves } from "../../../proto/worker/generated/kvfence/v1/Reserves.ts";
import type { Tool } from "../../core/request.ts";
import { type PublicPrompt, REGISTRATION_GRACE_MS } from "../../isolation/public-prompts.ts";
import type { WorkerClient } from "./client.ts";
import { refusalIn, toolFields } from "./translation.ts";

export interface Wanted {
  readonly prompts: readonly PublicPrompt[];
  readonly reserves: Reserves;
  readonly warmIntervalMs: number;
  readonly nowMs: number;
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

/** A worker holds one token sequence in each partition, so registered tools get one of their own. */
export function partitionOf({ partition }: PublicPrompt, tools: readonly Tool[]): string {
  return tools.length === 0 ? partition : sha256Hex(partition + JSON.stringify(tools));
}

/** Sets a worker's reserves, then computes and pins each public prompt, or renews it. */
export async function prepareWorker(
  client: WorkerClient,
  facts: ModelFacts,
  signal: AbortSignal,
  { prompts, reserves, warmIntervalMs, nowMs }: Wanted,
): Promise<Preparation> {
  await client.setReserves(reserves, signal);

  const warnings: string[] = [];
  const pinnedPartitions = new Set<string>();
  const ttlMs = warmIntervalMs + REGISTRATION_GRACE_MS;
  let privateTokens = facts.cacheTokens;
  // Every text comes before any list of tools, so that a small cache still holds all the texts.
  const openings = [
    ...prompts.map((prompt) => ({ prompt, tools: [] })),
    ...prompts.flatMap((prompt) => prompt.toolSets.map((tools) => ({ prompt, tools }))),
  ];
  for (const { prompt, tools } of openings) {
    const name = tools.length > 0 ? `${prompt.name} with its tools` : prompt.name;
    const partition = partitionOf(prompt, tools);
    try {
      const opening = { partition, systemText: prompt.text, tools: tools.map(toolFields), ttlMs };
      const { pinnedTokens, shareableTokens } = await client.register(opening, signal);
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
  const renewAtMs = nowMs + warmIntervalMs;
  return { instanceId: facts.instanceId, privateTokens, pinnedPartitions, renewAtMs, warnings };
}
