import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import type { ModelFacts__Output as ModelFacts } from "../../../proto/worker/generated/kvfence/v1/ModelFacts.ts";
import type { Tool } from "../../core/request.ts";
import type { Budgets, Floors, Reservation } from "../../isolation/budgets.ts";
import type { LaneBudgets } from "../../isolation/lanes.ts";
import { type PublicPrompt, REGISTRATION_GRACE_MS } from "../../isolation/public-prompts.ts";
import type { WorkerClient } from "./client.ts";
import { refusalIn, toolFields } from "./translation.ts";

export interface Wanted {
  readonly prompts: readonly PublicPrompt[];
  readonly budgets: Budgets | LaneBudgets;
  readonly everyCallerHasLane: boolean;
  readonly warmIntervalMs: number;
  readonly nowMs: number;
  /** The worker may be in service, under another gateway's reserves. */
  readonly keepsReserves?: boolean;
}

interface Pinned {
  /** The cache's room after public prompts. */
  readonly privateTokens: number;
  readonly pinnedPartitions: ReadonlySet<string>;
  readonly warnings: readonly string[];
  readonly lacksRoom: boolean;
}

/** What one run of a worker has been given. */
export interface Preparation extends Pinned {
  readonly instanceId: string;
  readonly budgets: Budgets | LaneBudgets;
  readonly floors: Floors | undefined;
  readonly renewAtMs: number;
}

/** A worker holds one token sequence in each partition, so registered tools get one of their own. */
export function partitionOf({ partition }: PublicPrompt, tools: readonly Tool[]): string {
  return tools.length === 0 ? partition : sha256Hex(partition + JSON.stringify(tools));
}

/** The floors follow all that the worker has pinned, so gateways with other prompts agree on them. */
export async function reservationOn(
  client: WorkerClient,
  { cacheTokens, blockTokens, eviction }: ModelFacts,
  budgets: Budgets | LaneBudgets,
): Promise<Reservation> {
  if (eviction === "pooled") {
    const { reserves } = await budgets.reservation({ tokens: 0, blockTokens });
    return { reserves };
  }
  const { publicBlocks } = await client.stats();
  return budgets.reservation({ tokens: cacheTokens - publicBlocks * blockTokens, blockTokens });
}

/** Gives a worker's room to the config's reserves first, then to public prompts, then to floors. */
export async function prepareWorker(
  client: WorkerClient,
  facts: ModelFacts,
  signal: AbortSignal,
  wanted: Wanted,
): Promise<Preparation> {
  const { budgets, everyCallerHasLane, warmIntervalMs, nowMs } = wanted;
  const { instanceId, blockTokens } = facts;
  const reserve = async ({ reserves }: Reservation): Promise<void> => {
    if (!wanted.keepsReserves) await client.setReserves({ reserves, everyCallerHasLane }, signal);
  };

  if (budgets.reservedTokens(blockTokens) > 0) {
    await reserve(await reservationOn(client, facts, budgets));
  }
  let pinned = await pinPrompts(client, facts, signal, wanted);
  if (pinned.lacksRoom) {
    await reserve(await budgets.reservation({ tokens: 0, blockTokens }));
    pinned = await pinPrompts(client, facts, signal, wanted);
  }
  const reservation = await reservationOn(client, facts, budgets);
  await reserve(reservation);
  const renewAtMs = nowMs + warmIntervalMs;
  return { ...pinned, instanceId, budgets, floors: reservation.floors, renewAtMs };
}

/** Computes and pins each public prompt, or renews it. */
async function pinPrompts(
  client: WorkerClient,
  facts: ModelFacts,
  signal: AbortSignal,
  { prompts, warmIntervalMs }: Wanted,
): Promise<Pinned> {
  let lacksRoom = false;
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
        lacksRoom = true;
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
  return { privateTokens, pinnedPartitions, warnings, lacksRoom };
}
