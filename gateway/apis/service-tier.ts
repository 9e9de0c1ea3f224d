// What the client APIs call a priority.
import { z } from "zod";
import type { Priority } from "../../proto/config/policies.ts";

/** Each vendor has names of its own, and none is refused. */
export const tierFields = z.object({ service_tier: z.unknown().optional() });

export const OPENAI_TIERS = { interactive: "default", batch: "flex" } as const;
export const ANTHROPIC_TIERS = { interactive: "standard", batch: "batch" } as const;

/** Nothing if the request names no tier. */
export function askedPriority({
  service_tier: tier,
}: z.output<typeof tierFields>): Priority | undefined {
  if (tier === undefined || tier === null) return undefined;
  return tier === "flex" ? "batch" : "interactive";
}
