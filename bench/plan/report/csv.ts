import { csvOf } from "../../../proto/report/csv.ts";
import type { Plan } from "../plan.ts";

export function designsCsv({ designs }: Plan): string {
  return csvOf(
    designs.map((design) => {
      const { hostCacheBytes, hostHitRatio, hostLoadMsPerRequest, hostMonthlyCost, ...rest } =
        design;
      const { basis, curve: _, gpus, monthlyCost, utilization, ...first } = rest;
      const bases = Object.entries(basis).map(([figure, kind]) => [`${figure}Basis`, kind]);
      // Programs may read columns by position, so new ones go last.
      return {
        ...first,
        ...Object.fromEntries(bases),
        gpus,
        monthlyCost,
        utilization,
        hostCacheBytes,
        hostHitRatio,
        hostLoadMsPerRequest,
        hostMonthlyCost,
      };
    }),
  );
}

export function choicesCsv({ choices }: Plan): string {
  return csvOf(choices.map((choice) => ({ ...choice })));
}

export function curveCsv({ designs }: Plan): string {
  return csvOf(
    designs.flatMap(({ name, curve, basis }) =>
      curve.map((point) => ({ name, ...point, basis: basis.blockHitRatio })),
    ),
  );
}
