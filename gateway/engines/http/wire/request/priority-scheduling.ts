// How to put a request behind others in an engine's own queue.

import { z } from "zod";
import type { Sealed } from "./sealed.ts";

/** vLLM serves lower values first, and takes 0 for none. */
const VLLM_YIELDING = 1;

const sglangSchema = z.object({
  enable_priority_scheduling: z.literal(true),
  default_priority_value: z.int(),
  schedule_low_priority_values_first: z.boolean().nullish(),
});

/**
 * Given unequal priorities, stock vLLM can preempt a request that it has just scheduled, and leave its
 * unwritten blocks cached with whatever they held before. Older plugins let it do so too.
 */
export function vllmYieldingPriority(sealed: Sealed): number | undefined {
  return sealed.takesPriority ? VLLM_YIELDING : undefined;
}

/**
 * Without its flag SGLang may refuse the field, and without a default it puts requests that have none
 * last. A difference of one is too small for it to stop a running request.
 */
export function sglangYieldingPriority(serverInfo: unknown): number | undefined {
  const flags = sglangSchema.safeParse(serverInfo).data;
  if (flags === undefined) return undefined;
  return flags.default_priority_value + (flags.schedule_low_priority_values_first ? 1 : -1);
}
