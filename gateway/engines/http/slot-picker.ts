import { randomInt } from "node:crypto";
import { z } from "zod";
import type { HttpModel } from "../../../proto/config/models.ts";
import { parseJson } from "../../../proto/support/json.ts";
import type { Signal } from "../../core/cancellation.ts";
import type { EngineClient } from "./client.ts";
import { jsonBytes } from "./request-body.ts";

const slotSchema = z.object({ id_slot: z.int().nonnegative() });

/**
 * llama.cpp chooses a slot by comparing a prompt with those that it holds, even when told to reuse
 * nothing, and the time that this takes shows a match. Naming a slot leaves the comparison out.
 */
export class SlotPicker {
  slotCount = 1;
  readonly #requestCounts = new Map<number, number>();

  /** By default, the slot with the fewest such requests. Call `release` when this one has ended. */
  take(slot = this.#leastUsed()): { readonly slot: number; release(): void } {
    this.#requestCounts.set(slot, this.#countOf(slot) + 1);
    return { slot, release: () => this.#requestCounts.set(slot, this.#countOf(slot) - 1) };
  }

  #leastUsed(): number {
    let slot = 0;
    for (let other = 1; other < this.slotCount; other++) {
      if (this.#countOf(other) < this.#countOf(slot)) slot = other;
    }
    return slot;
  }

  #countOf(slot: number): number {
    return this.#requestCounts.get(slot) ?? 0;
  }
}

/**
 * llama.cpp saves a slot's prompt only when it chooses that slot itself. So two random tokens go
 * first, and the slot that they get is the one to name. Undefined if the server does not say.
 */
export async function vacateSlot(
  client: EngineClient,
  { upstreamModel: model, probeTimeoutMs: timeoutMs }: HttpModel,
  signal: Signal,
): Promise<number | undefined> {
  const prompt = [randomInt(100, 256), randomInt(100, 256)];
  const body = jsonBytes({ model, prompt, n_predict: 1, stop: [""] });
  const reply = await client.read({ path: "/completion", body, timeoutMs }, signal).catch(() => "");
  signal.throwIfAborted();
  return slotSchema.safeParse(parseJson(reply)).data?.id_slot;
}
