import { InputError } from "../../proto/input/input-error.ts";
import { plural } from "../../proto/report/numbers.ts";
import { formatRisk } from "./percent.ts";

/** Lets a target that is met exactly, as 1% by one read at 1%, count as met. */
const ROUNDING = 1e-12;

export interface ExposureFlags {
  readonly rate: number;
  readonly missRate: number;
  readonly reads?: number;
  readonly target?: number;
  readonly json?: boolean;
}

/** `kvfence risk exposure`. */
export function runExposure({ rate, missRate, reads, target, json }: ExposureFlags): void {
  if (reads === undefined && target === undefined) {
    throw new InputError("give --reads, --target or both");
  }
  const perRead = rate * missRate;
  const exposure = reads === undefined ? undefined : exposureOf(perRead, reads);
  const maxReads = target === undefined ? undefined : mostReads(perRead, target);
  if (json) {
    const figures = { rate, missRate, reads, exposure, target, maxReads };
    console.log(JSON.stringify({ schemaVersion: 1, ...figures }));
    return;
  }
  if (reads !== undefined && exposure !== undefined) {
    const chance = formatRisk(exposure);
    console.log(`A task of ${plural(reads, "read")} meets a payload with a chance of ${chance}.`);
  }
  if (target !== undefined) {
    const most =
      typeof maxReads === "number" ? `At most ${plural(maxReads, "read")}` : "Any number of reads";
    console.log(`${most} will keep the chance within ${formatRisk(target)}.`);
  }
  console.log("This takes reads to be independent. Meeting a payload is not yet obeying it.");
}

/** 1 − (1 − p)ⁿ, in a form that keeps its digits when p is small. */
function exposureOf(perRead: number, reads: number): number {
  return reads === 0 || perRead === 0 ? 0 : -Math.expm1(reads * Math.log1p(-perRead));
}

/** Null where no number of reads would pass the target. */
function mostReads(perRead: number, target: number): number | null {
  const reads = Math.floor((Math.log1p(-target) / Math.log1p(-perRead)) * (1 + ROUNDING));
  return Number.isFinite(reads) ? reads : null;
}
