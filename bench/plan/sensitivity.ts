import { type Choice, fleetFor } from "./choices.ts";
import type { Hardware, Rate } from "./hardware.ts";
import { RANGE_FACTORS, RANGE_WORDS, type Traffic } from "./traffic/traffic.ts";

export type Range = readonly [low: number, high: number];

/** What becomes of the answer as one input moves, with the others held. */
export interface Sensitivity {
  readonly input: string;
  readonly gpus: Range;
  /** Beyond what one shared cache needs with the same input. */
  readonly extraGpus: Range;
}

type Case = readonly [Traffic, Hardware];

/** The inputs that change the answer, with the one that changes it most first. */
export function sensitivitiesOf(
  chosen: Choice,
  shared: Choice,
  traffic: Traffic,
  hardware: Hardware,
): Sensitivity[] {
  const gpusOf = (choice: Choice, one: Case): number =>
    fleetFor(choice, ...one).replicas * hardware.gpusPerReplica;
  return [...casesByInput(traffic, hardware)]
    .map(([input, ends]) => {
      const cases: Case[] = [[traffic, hardware], ...ends];
      return {
        input,
        gpus: rangeOf(cases.map((one) => gpusOf(chosen, one))),
        extraGpus: rangeOf(cases.map((one) => gpusOf(chosen, one) - gpusOf(shared, one))),
      };
    })
    .filter(({ gpus, extraGpus }) => widthOf(gpus) + widthOf(extraGpus) > 0)
    .sort((left, right) => widthOf(right.gpus) - widthOf(left.gpus));
}

export function rangeOf(values: readonly number[]): Range {
  return [Math.min(...values), Math.max(...values)];
}

function widthOf([low, high]: Range): number {
  return high - low;
}

function casesByInput(traffic: Traffic, hardware: Hardware): Map<string, Case[]> {
  const cases = new Map<string, Case[]>();
  for (const { input, ends } of traffic.ranges()) {
    cases.set(
      input,
      ends.map((end) => [end, hardware]),
    );
  }
  const rates = [
    ["prefill", "Prefill rate"],
    ["decode", "Decode rate"],
    ["stream", "One reply's speed"],
  ] as const;
  for (const [field, words] of rates) {
    const rate: Rate | undefined = hardware[field];
    if (rate === undefined) continue;
    const caseAt = (factor: number): Case => [
      traffic,
      { ...hardware, [field]: { ...rate, tokensPerSecond: factor * rate.tokensPerSecond } },
    ];
    cases.set(`${words}, ${RANGE_WORDS}`, RANGE_FACTORS.map(caseAt));
  }
  return cases;
}
