import type { ChoiceFlags } from "../choices.ts";
import type { Hardware, HardwareFlags } from "../hardware.ts";
import type { Plan } from "../plan.ts";
import type { PeakOptions } from "../traffic/peak.ts";
import type { Traffic } from "../traffic/traffic.ts";

/** A plan, with the inputs that it was made from. */
export interface Subject {
  readonly plan: Plan;
  readonly traffic: Traffic;
  readonly hardware: Hardware;
  readonly flags: ChoiceFlags &
    HardwareFlags &
    PeakOptions & { readonly defaulted: readonly string[] };
}
