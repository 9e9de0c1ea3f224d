import { partCostMs, type StepCosts } from "../serving/step-costs.ts";
import { SMALLEST_CHUNK_TOKENS } from "../serving/step-plan.ts";

/** Nothing runs this long after a boundary, while the last lane's output reaches its clients. */
export const DELIVERY_MS = 3;
/** The share of the rest that is planned. The remainder absorbs steps that run slow. */
const PLANNED_SHARE = 0.85;
/** With fewer steps, too much of a slot is the remainder that no step fits into. */
const DEFAULT_SLOT_STEPS = 12;
const DEFAULT_MIN_SLOT_MS = 20;

export interface SlotSize {
  readonly costs: StepCosts;
  readonly slotMs: number;
  /** The work that is planned for a slot, by the estimate of `costs`. */
  readonly budgetMs: number;
}

/** A slot is lengthened until the smallest step at the end of the context fits, or that would never run. */
export function slotSizeFor(costs: StepCosts, contextTokens: number, wantedMs?: number): SlotSize {
  const slotForMs = (workMs: number): number =>
    Math.floor(DELIVERY_MS + workMs / PLANNED_SHARE) + 1;
  const stepMs = (position: number, tokenCount: number): number =>
    costs.stepMs + partCostMs(costs, { position, tokenCount, draws: true });
  const defaultMs = Math.max(DEFAULT_MIN_SLOT_MS, slotForMs(DEFAULT_SLOT_STEPS * stepMs(0, 1)));
  const neededMs = slotForMs(stepMs(contextTokens, SMALLEST_CHUNK_TOKENS));
  const slotMs = Math.max(wantedMs ?? defaultMs, neededMs);
  return { costs, slotMs, budgetMs: PLANNED_SHARE * (slotMs - DELIVERY_MS) };
}
