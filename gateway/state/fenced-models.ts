import { z } from "zod";
import { CALENDAR } from "../core/calendar.ts";
import type { Clock } from "../core/clock.ts";
import type { RecordStore } from "./records/record-store.ts";
import { digestOf, type RecordKey, Records } from "./records/records.ts";

const DAY_MS = 86_400_000;
const LIFETIME_MS = 400 * DAY_MS;

/** The models that have had our plugin on some replica, as any gateway has seen. */
export class FencedModels {
  readonly #known = new Set<string>();
  #records: Records<boolean> | undefined;

  /** Without a store, only what this process sees counts. */
  keepIn(store: RecordStore | undefined, clock: Clock): void {
    const room = { maxCount: 1, whenFull: "evict" } as const;
    this.#records =
      store && new Records(store, { name: "fenced", schema: z.boolean(), room }, clock);
  }

  has(modelName: string): boolean {
    return this.#known.has(modelName);
  }

  async add(modelName: string): Promise<void> {
    this.#known.add(modelName);
    const expiresAtMs = CALENDAR.nowMs() + LIFETIME_MS;
    await this.#records?.update(keyOf(modelName), (found) =>
      expiresAtMs - (found.expiresAtMs ?? 0) > DAY_MS ? { value: true, expiresAtMs } : undefined,
    );
  }

  /** Takes up what other gateways, and earlier runs of this one, have seen. */
  async recall(modelName: string): Promise<void> {
    if (this.has(modelName)) return;
    const found = await this.#records?.read(keyOf(modelName));
    if (found?.value || found?.isSuspect) this.#known.add(modelName);
  }
}

function keyOf(modelName: string): RecordKey {
  return { owner: digestOf("model", modelName), id: "plugin" };
}
