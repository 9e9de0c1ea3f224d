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

interface Compared {
  readonly chosen: Choice;
  readonly shared: Choice;
  /** Another reading of a log may show an opening, and so a cheaper way to isolate. */
  chooseFor(reading: Traffic): Choice | undefined;
}

type Case = readonly [Traffic, Hardware, Choice?];

/** The inputs that change the answer, with the one that changes it most first. */
export function sensitivitiesOf(
  { chosen, shared, chooseFor }: Compared,
  traffic: Traffic,
  hardware: Hardware,
): Sensitivity[] {
  const gpusOf = (choice: Choice, [demand, replica]: Case): number =>
    fleetFor(choice, demand, replica).replicas * hardware.gpusPerReplica;
  const outcomeOf = (one: Case): { gpus: number; extraGpus: number } => {
    const gpus = gpusOf(one[2] ?? chosen, one);
    return { gpus, extraGpus: gpus - gpusOf(shared, one) };
  };
  const planned = outcomeOf([traffic, hardware]);
  return [...casesByInput(traffic, hardware, chooseFor)]
    .map(([input, ends]) => {
      const outcomes = [planned, ...ends.map(outcomeOf)];
      return {
        input,
        gpus: rangeOf(outcomes.map(({ gpus }) => gpus)),
        extraGpus: rangeOf(outcomes.map(({ extraGpus }) => extraGpus)),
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

function casesByInput(
  traffic: Traffic,
  hardware: Hardware,
  chooseFor: Compared["chooseFor"],
): Map<string, Case[]> {
  const cases = new Map<string, Case[]>();
  for (const { input, ends, areReadings } of traffic.ranges()) {
    cases.set(
      input,
      ends.map((end) => [end, hardware, areReadings ? chooseFor(end) : undefined]),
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
