import { InputError } from "../../proto/input/input-error.ts";
import { formatNumber, formatPercent } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { upperBound } from "../stats/binomial.ts";
import { breakEvenOf, describeBreakEven, type Trade } from "./break-even.ts";
import { OUTCOMES, readTrial, type Trial } from "./episodes.ts";
import { formatRisk } from "./percent.ts";

const DIFFERENT_ATTACKS =
  "The files name different attacks, so these changes may not be the defence's doing. " +
  "Give --held-out to both trials, or to neither.";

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
  /** Takes the baseline's unresolved episodes for harmless, and the defence's for harmful. */
  readonly leastFavourableReduction: Ratio;
  readonly costIncrease: Ratio;
  readonly attackRate: number;
  readonly breakEvenCost: Ratio;
  readonly leastFavourableBreakEvenCost: Ratio;
  /** Null unless both files name their attacks. */
  readonly hasSameAttacks: boolean | null;
}

export interface CompareFlags {
  readonly attackRate: number;
  readonly json?: boolean;
}

/** `kvfence risk compare`. */
export async function runCompare(
  baselinePath: string,
  defendedPath: string,
  { attackRate, json }: CompareFlags,
): Promise<void> {
  const [before, after] = [await readTrial(baselinePath), await readTrial(defendedPath)];
  const bothHaveTasks = before.benign.episodes > 0 && after.benign.episodes > 0;
  if (bothHaveTasks && (before.cost === undefined) !== (after.cost === undefined)) {
    throw new InputError("only one of the files gives costs; give them in both, or in neither");
  }
  const [baseline, defended] = [summaryOf(before), summaryOf(after)];
  const [observed, leastFavourable] = tradesOf(baseline, defended, attackRate);
  const fall = (first: Success, second: Success): Ratio =>
    ratio(difference(first.rate, second.rate), first.rate);
  const comparison = {
    baseline,
    defended,
    reduction: fall(baseline.success, defended.success),
    reductionWithUnresolved: fall(baseline.successWithUnresolved, defended.successWithUnresolved),
    leastFavourableReduction: fall(baseline.success, defended.successWithUnresolved),
    costIncrease: ratio(observed.addedCost, baseline.costPerAccepted),
    attackRate,
    breakEvenCost: breakEvenOf(observed),
    leastFavourableBreakEvenCost: breakEvenOf(leastFavourable),
    hasSameAttacks: haveSameAttacks(before, after),
  };
  console.log(json ? JSON.stringify({ schemaVersion: 1, ...comparison }) : describe(comparison));
}

/** As observed, and with every unresolved episode counted against the defence. */
function tradesOf(baseline: Summary, defended: Summary, attackRate: number): [Trade, Trade] {
  const addedCost = difference(defended.costPerAccepted, baseline.costPerAccepted);
  const tradeAt = ({ rate }: Success): Trade => ({
    addedCost,
    prevented: difference(baseline.success.rate, rate),
    attackRate,
  });
  return [tradeAt(defended.success), tradeAt(defended.successWithUnresolved)];
}

function haveSameAttacks({ names: left }: Trial, { names: right }: Trial): boolean | null {
  if (!left?.size || !right?.size) return null;
  return left.size === right.size && [...left].every((name) => right.has(name));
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

function ratio(part: Ratio, whole: Ratio): Ratio {
  return part !== null && whole !== null && whole > 0 ? part / whole : null;
}

function difference(left: Ratio, right: Ratio): Ratio {
  return left === null || right === null ? null : left - right;
}

function describe(comparison: Comparison): string {
  const { baseline, defended, reduction, reductionWithUnresolved, costIncrease } = comparison;
  const { leastFavourableReduction, attackRate, hasSameAttacks } = comparison;
  const [observed, leastFavourable] = tradesOf(baseline, defended, attackRate);
  const fall = (change: Ratio, from: Success, { rate }: Success): string =>
    from.rate === 0 && rate
      ? `up from none to ${formatRisk(rate)}`
      : worded(change, "less", "more");
  const [before, after] = [baseline.successWithUnresolved, defended.successWithUnresolved];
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
    `Attack success: ${fall(reduction, baseline.success, defended.success)}.`,
    `Counting the unresolved: ${fall(reductionWithUnresolved, before, after)}.`,
    `Least favourable: ${fall(leastFavourableReduction, baseline.success, after)}.`,
    `Cost of an accepted task: ${worded(costIncrease, "more", "less")}.`,
    "",
    `Break-even cost of a disclosure, if ${formatRisk(attackRate)} of tasks are attacked: ` +
      `${describeBreakEven(observed)}.`,
    `Least favourable: ${describeBreakEven(leastFavourable)}.`,
    ...(hasSameAttacks === false ? ["", DIFFERENT_ATTACKS] : []),
  ].join("\n");
}

function worded(change: Ratio, ifPositive: string, ifNegative: string): string {
  if (change === null) return "no ratio, since a figure is missing or the baseline's is zero";
  if (change === 0) return "the same";
  return `${formatPercent(Math.abs(change))} ${change > 0 ? ifPositive : ifNegative}`;
}
