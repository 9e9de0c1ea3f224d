import { GatewayError } from "../../../../core/errors.ts";
import {
  Budgets,
  budgetedCallers,
  type Floors,
  floorShortage,
} from "../../../../isolation/budgets.ts";
import type { ModeParts } from "../base/mode.ts";
import type { PluginClient, PluginStatus } from "./client.ts";

/** Divides the plugin's room among tenants: the reserves of the config, and a floor for each. */
export class Reserves {
  /** As last worked out. Absent where there is only one tenant. */
  floors: Floors | undefined;
  readonly #parts: ModeParts;
  readonly #client: PluginClient;
  #budgets: Promise<Budgets> | undefined;

  constructor(parts: ModeParts, client: PluginClient) {
    this.#parts = parts;
    this.#client = client;
  }

  /** For a reload, which may have changed the callers that reserves are made for. */
  forgetBudgets(): void {
    this.#budgets = undefined;
  }

  budgets(): Promise<Budgets> {
    const { adapter, context } = this.#parts;
    this.#budgets ??= Budgets.of(context.secret, adapter.entry.budgets, budgetedCallers(context));
    return this.#budgets;
  }

  /** The floors follow all that the operator has pinned, so gateways with other prompts agree on them. */
  async set(budgets: Budgets, status: PluginStatus, signal: AbortSignal): Promise<void> {
    const { blockTokens, checkpoint } = status;
    const room = { tokens: privateTokensOf(status), blockTokens, checkpoint };
    const { reserves, floors } = await budgets.reservation(room);
    if (!this.#parts.context.isDoctor) await this.#client.setReserves(reserves, signal);
    const shortage = floorShortage(floors);
    if (shortage && !floorShortage(this.floors)) {
      this.#parts.context.log.warn(`${shortage}; raise ${roomSettingOf(status)}`);
    }
    this.floors = floors;
  }

  /** Gives the floors' room to the operator's text, until the next `set`. */
  async liftFloors(budgets: Budgets, status: PluginStatus, signal: AbortSignal): Promise<void> {
    const { blockTokens, checkpoint } = status;
    const { reserves } = await budgets.reservation({ tokens: 0, blockTokens, checkpoint });
    await this.#client.setReserves(reserves, signal);
  }
}

/** Nothing if the plugin has room for the reserves of the config. */
export function overdraftOf(budgets: Budgets, status: PluginStatus): GatewayError | undefined {
  const { blockTokens, checkpoint, keptTokens } = status;
  const reservedTokens = budgets.reservedTokens(blockTokens, checkpoint);
  if (reservedTokens <= keptTokens) return undefined;
  const message = `the reserves add up to ${reservedTokens} tokens, and it keeps ${keptTokens}. Lower them, or raise ${roomSettingOf(status)}.`;
  return new GatewayError("isolation_unproven", message);
}

/** What gives floors and reserves more room. Public prompts stay on the GPU, whatever the tier holds. */
export function roomSettingOf({ tier }: PluginStatus): string {
  return tier ? "--kv-offloading-size" : "KVFENCE_KEPT_SHARE";
}

export function privateTokensOf({ keptTokens, publicTokens }: PluginStatus): number {
  return Math.max(0, keptTokens - publicTokens);
}
