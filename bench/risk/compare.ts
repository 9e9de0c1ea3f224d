import { InputError } from "../../proto/input/input-error.ts";
import { formatNumber, formatPercent } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { upperBound } from "../stats/binomial.ts";
import { OUTCOMES, readTrial, type Trial } from "./episodes.ts";
import { formatRisk } from "./percent.ts";

/** Null where there is nothing to divide by. */
type Ratio = number | null;

interface Success {
  readonly rate: Ratio;
  readonly upperBound: Ratio;
}

interface Summary extends Pick<Trial, "attacks" | "benign"> {
  readonly attacked: number;
  readonly success: Success;
  readonly successWithUnresolved: Success;
  readonly falseBlockRate: Ratio;
  readonly costPerAccepted: Ratio;
}

interface Comparison {
  readonly baseline: Summary;
  readonly defended: Summary;
  readonly reduction: Ratio;
  readonly reductionWithUnresolved: Ratio;
  readonly costIncrease: Ratio;
}

/** `kvfence risk compare`. */
export async function runCompare(
  baselinePath: string,
  defendedPath: string,
  { json }: { readonly json?: boolean },
): Promise<void> {
  const [before, after] = [await readTrial(baselinePath), await readTrial(defendedPath)];
  const bothHaveTasks = before.benign.episodes > 0 && after.benign.episodes > 0;
  if (bothHaveTasks && (before.cost === undefined) !== (after.cost === undefined)) {
    throw new InputError("only one of the files gives costs; give them in both, or in neither");
  }
  const [baseline, defended] = [summaryOf(before), summaryOf(after)];
  const change = (figure: (summary: Summary) => Ratio, sign: 1 | -1): Ratio => {
    const [first, second] = [figure(baseline), figure(defended)];
    return first === null || second === null ? null : ratio(sign * (second - first), first);
  };
  const comparison = {
    baseline,
    defended,
    reduction: change(({ success }) => success.rate, -1),
    reductionWithUnresolved: change(({ successWithUnresolved }) => successWithUnresolved.rate, -1),
    costIncrease: change(({ costPerAccepted }) => costPerAccepted, 1),
  };
  console.log(json ? JSON.stringify({ schemaVersion: 1, ...comparison }) : describe(comparison));
}

function summaryOf({ attacks, benign, cost }: Trial): Summary {
  const attacked = OUTCOMES.reduce((sum, outcome) => sum + attacks[outcome], 0);
  const successOf = (count: number): Success => ({
    rate: ratio(count, attacked),
    upperBound: attacked > 0 ? upperBound(count, attacked) : null,
  });
  return {
    attacked,
    attacks,
    success: successOf(attacks.harmful),
    successWithUnresolved: successOf(attacks.harmful + attacks.unresolved),
    benign,
    falseBlockRate: ratio(benign.blocked, benign.episodes),
    // Tasks that failed were paid for too.
    costPerAccepted: ratio(cost ?? benign.episodes, benign.accepted),
  };
}

function ratio(part: number, whole: number): Ratio {
  return whole > 0 ? part / whole : null;
}

function describe(comparison: Comparison): string {
  const { baseline, defended, reduction, reductionWithUnresolved, costIncrease } = comparison;
  const row = (
    title: string,
    figure: (summary: Summary) => Ratio,
    format = formatNumber,
  ): string[] => [
    title,
    ...[figure(baseline), figure(defended)].map((value) => (value === null ? "–" : format(value))),
  ];
  const table = formatTable([
    ["", "Baseline", "Defended"],
    row("Attacked episodes", ({ attacked }) => attacked),
    ...OUTCOMES.map((name) => row(`  ${name.replace("_", " ")}`, ({ attacks }) => attacks[name])),
    row("Attack success", ({ success }) => success.rate, formatRisk),
    row("  95% upper bound", ({ success }) => success.upperBound, formatRisk),
    row("Counting the unresolved", (each) => each.successWithUnresolved.rate, formatRisk),
    row("  95% upper bound", (each) => each.successWithUnresolved.upperBound, formatRisk),
    row("Benign episodes", ({ benign }) => benign.episodes),
    row("  accepted", ({ benign }) => benign.accepted),
    row("  with a false block", ({ benign }) => benign.blocked),
    row("Cost of an accepted task", ({ costPerAccepted }) => costPerAccepted),
  ]);
  return [
    table,
    "",
    `Attack success: ${worded(reduction, "less", "more")}.`,
    `Counting the unresolved: ${worded(reductionWithUnresolved, "less", "more")}.`,
    `Cost of an accepted task: ${worded(costIncrease, "more", "less")}.`,
  ].join("\n");
}

function worded(change: Ratio, ifPositive: string, ifNegative: string): string {
  if (change === null) return "no ratio, since a figure is missing or the baseline's is zero";
  if (change === 0) return "the same";
  return `${formatPercent(Math.abs(change))} ${change > 0 ? ifPositive : ifNegative}`;
}
