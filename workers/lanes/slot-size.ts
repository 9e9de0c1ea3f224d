import { partCostMs, type StepCosts } from "../serving/step-costs.ts";
import { SMALLEST_CHUNK_TOKENS } from "../serving/step-plan.ts";

/**
 * Output leaves at a random moment up to this long after its boundary. A neighbour's work still shifts
 * it by tens of microseconds, through the processor's caches, and the jitter makes that hard to see.
 */
export const JITTER_MS = 2;
/** Nothing runs this long after that, while the last lane's output reaches its clients. */
export const DELIVERY_MS = 3;
/** For a pause that does not grow with the slot, such as a garbage collection. */
const PAUSE_MS = 5;
const UNPLANNED_MS = JITTER_MS + DELIVERY_MS + PAUSE_MS;
/** The share of the rest that is planned. The remainder absorbs steps that run slow. */
const PLANNED_SHARE = 0.85;
/** With fewer steps, too much of a slot is the remainder that no step fits into. */
const DEFAULT_SLOT_STEPS = 12;

export interface SlotSize {
  readonly costs: StepCosts;
  readonly slotMs: number;
  /** The work that is planned for a slot, by the estimate of `costs`. */
  readonly budgetMs: number;
}

/** A slot is lengthened until the smallest step at the end of the context fits, or that would never run. */
export function slotSizeFor(costs: StepCosts, contextTokens: number, wantedMs?: number): SlotSize {
  const slotForMs = (workMs: number): number =>
    Math.floor(UNPLANNED_MS + workMs / PLANNED_SHARE) + 1;
  const stepMs = (position: number, tokenCount: number): number =>
    costs.stepMs + partCostMs(costs, { position, tokenCount, draws: true });
  const defaultMs = slotForMs(DEFAULT_SLOT_STEPS * stepMs(0, 1));
  const neededMs = slotForMs(stepMs(contextTokens, SMALLEST_CHUNK_TOKENS));
  const slotMs = Math.max(wantedMs ?? defaultMs, neededMs);
  return { costs, slotMs, budgetMs: PLANNED_SHARE * (slotMs - UNPLANNED_MS) };
}
