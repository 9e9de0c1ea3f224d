import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import type { ModelFacts__Output as ModelFacts } from "../../../proto/worker/generated/kvfence/v1/ModelFacts.ts";
import type { Tool } from "../../core/request.ts";
import type { Budgets, Floors, Reservation } from "../../isolation/budgets.ts";
import type { LaneBudgets } from "../../isolation/lanes.ts";
import { operatorAudience } from "../../isolation/prefixes/prefix.ts";
import { type PublicPrompt, REGISTRATION_GRACE_MS } from "../../isolation/public-prompts.ts";
import type { WorkerClient } from "./client.ts";
import { refusalIn, toolFields } from "./translation.ts";

export interface Wanted {
  readonly secret: string;
  /** What this gateway registered last time. Those that it no longer wants are released. */
  readonly earlierIds: ReadonlySet<string>;
  readonly prompts: readonly PublicPrompt[];
  readonly budgets: Budgets | LaneBudgets;
  readonly everyCallerHasLane: boolean;
  readonly warmIntervalMs: number;
  readonly nowMs: number;
  /** The worker may be in service, under another gateway's reserves. */
  readonly keepsReserves?: boolean;
}

interface Pinned {
  readonly pinnedIds: ReadonlySet<string>;
  /** The prompts of which something is pinned, by their tenant and then their text. */
  readonly pinnedTexts: ReadonlyMap<string | undefined, ReadonlySet<string>>;
  readonly computedTokens: number;
  readonly warnings: readonly string[];
  readonly lacksRoom: boolean;
}

/** What one run of a worker has been given. */
export interface Preparation extends Pinned {
  readonly instanceId: string;
  /** The cache's room after the operator's text. */
  readonly privateTokens: number;
  readonly budgets: Budgets | LaneBudgets;
  readonly floors: Floors | undefined;
  readonly renewAtMs: number;
}

/** The floors follow all that the worker has pinned, so gateways with other prompts agree on them. */
export async function reservationOn(
  client: WorkerClient,
  facts: ModelFacts,
  budgets: Budgets | LaneBudgets,
): Promise<Reservation> {
  const { blockTokens, eviction } = facts;
  if (eviction === "pooled") {
    const { reserves } = await budgets.reservation({ tokens: 0, blockTokens });
    return { reserves };
  }
  return budgets.reservation({ tokens: await privateTokensOn(client, facts), blockTokens });
}

async function privateTokensOn(client: WorkerClient, facts: ModelFacts): Promise<number> {
  const { publicBlocks } = await client.stats();
  return facts.cacheTokens - publicBlocks * facts.blockTokens;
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

  const wantedIds = new Set(openingsOf(wanted.prompts).map(({ id }) => id));
  const unwantedIds = [...wanted.earlierIds].filter((id) => !wantedIds.has(id));
  if (unwantedIds.length > 0) await client.release(unwantedIds, signal);

  if (budgets.reservedTokens(blockTokens) > 0) {
    await reserve(await reservationOn(client, facts, budgets));
  }
  let pinned = await pinPrompts(client, signal, wanted);
  if (pinned.lacksRoom) {
    await reserve(await budgets.reservation({ tokens: 0, blockTokens }));
    const more = await pinPrompts(client, signal, wanted);
    pinned = { ...more, computedTokens: pinned.computedTokens + more.computedTokens };
  }
  const reservation = await reservationOn(client, facts, budgets);
  await reserve(reservation);
  const renewAtMs = nowMs + warmIntervalMs;
  const privateTokens = await privateTokensOn(client, facts);
  return { ...pinned, instanceId, privateTokens, budgets, floors: reservation.floors, renewAtMs };
}

/** Every text comes before any list of tools, so that a small cache still holds all the texts. */
function openingsOf(
  prompts: readonly PublicPrompt[],
): { id: string; prompt: PublicPrompt; tools: readonly Tool[] }[] {
  return [
    ...prompts.map((prompt) => ({ prompt, tools: [] })),
    ...prompts.flatMap((prompt) => prompt.toolSets.map((tools) => ({ prompt, tools }))),
  ].map(({ prompt, tools }) => {
    const id = sha256Hex(JSON.stringify([prompt.audience.id, prompt.text, tools]));
    return { id, prompt, tools };
  });
}

/** Computes and pins each public prompt, or renews it. */
async function pinPrompts(
  client: WorkerClient,
  signal: AbortSignal,
  { secret, prompts, warmIntervalMs }: Wanted,
): Promise<Pinned> {
  let lacksRoom = false;
  let computedTokens = 0;
  const warnings: string[] = [];
  const pinnedIds = new Set<string>();
  const pinnedTexts = new Map<string | undefined, Set<string>>();
  for (const { id, prompt, tools } of openingsOf(prompts)) {
    const name = tools.length > 0 ? `${prompt.name} with its tools` : prompt.name;
    const opening = {
      id,
      partition: prompt.audience.id,
      within: prompt.tenant === undefined ? [] : [operatorAudience(secret).id],
      systemText: prompt.text,
      tools: tools.map(toolFields),
      ttlMs: warmIntervalMs + REGISTRATION_GRACE_MS,
    };
    try {
      const registration = await client.register(opening, signal);
      const { pinnedTokens, shareableTokens } = registration;
      computedTokens += registration.computedTokens;
      if (pinnedTokens > 0) {
        pinnedIds.add(id);
        pinnedTexts.set(
          prompt.tenant,
          (pinnedTexts.get(prompt.tenant) ?? new Set()).add(prompt.text),
        );
      }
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
  return { computedTokens, pinnedIds, pinnedTexts, warnings, lacksRoom };
}
