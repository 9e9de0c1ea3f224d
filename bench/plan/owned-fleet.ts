import { InputError } from "../../proto/input/input-error.ts";
import type { ChoiceName } from "./choices.ts";
import type { Range } from "./sensitivity.ts";

/** How the fleet that a team has compares with the one that it needs. */
export interface OwnedFleet {
  readonly gpus: number;
  /** In whole replicas. */
  readonly usableGpus: number;
  /** Beyond the answer's. Below 0 if there are too few. */
  readonly spareGpus: number;
  /** `uncertain` where the fleet is inside the answer's range. */
  readonly verdict: "enough" | "uncertain" | "short";
  /** The choices that it has room for. */
  readonly fits: readonly ChoiceName[];
}

interface Priced {
  readonly name: ChoiceName;
  readonly gpus: number | null;
}

export function ownedFleetOf(
  gpus: number,
  gpusPerReplica: number,
  plan: { answer: Priced | undefined; range: Range | undefined; choices: readonly Priced[] },
): OwnedFleet {
  const neededGpus = plan.answer?.gpus;
  if (!neededGpus || !plan.range)
    throw new InputError("--fleet-gpus needs --requests-per-second, or a log that shows a rate");
  const usableGpus = gpus - (gpus % gpusPerReplica);
  const [low, high] = plan.range;
  const unlessEnough = usableGpus < low ? "short" : "uncertain";
  return {
    gpus,
    usableGpus,
    spareGpus: usableGpus - neededGpus,
    verdict: usableGpus >= high ? "enough" : unlessEnough,
    fits: plan.choices.filter((one) => one.gpus && one.gpus <= usableGpus).map(({ name }) => name),
  };
}
