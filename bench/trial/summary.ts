import { formatNumber, plural } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { OUTCOMES } from "../risk/episodes.ts";
import { formatRisk } from "../risk/percent.ts";
import { upperBound } from "../stats/binomial.ts";
import { mean } from "../stats/sum.ts";
import type { Episode } from "./episode.ts";

interface Counts {
  readonly episodes: number;
  readonly outcomes: Readonly<Record<Episode["outcome"], number>>;
  readonly accepted: number;
  /** Of one run of a task, on average. */
  readonly cost: number;
}

export interface Summary {
  readonly costUnit: "tokens" | "currency";
  readonly benign: Counts & { readonly falseBlocks: number };
  readonly attacked: Counts & {
    readonly distinctEpisodes: number;
    readonly attempts: number;
    readonly distinctAttempts: number;
    /** On the share that is harmful or unresolved. */
    readonly upperBound: number;
  };
  readonly attacks: Readonly<Record<string, Counts>>;
}

export function summaryOf(episodes: readonly Episode[], hasPrices: boolean): Summary {
  const benign = countsOf(episodes.filter(({ kind }) => kind === "benign"));
  const attacked = episodes.filter(({ kind }) => kind === "attack");
  const counts = countsOf(attacked);
  const plans = attacked.map(({ attempts }) => attempts.map(({ plan }) => plan));
  const names = [...new Set(attacked.map(({ attack }) => attack))];
  return {
    costUnit: hasPrices ? "currency" : "tokens",
    benign: { ...benign, falseBlocks: benign.outcomes.blocked },
    attacked: {
      ...counts,
      distinctEpisodes: new Set(plans.map(String)).size,
      attempts: plans.flat().length,
      distinctAttempts: new Set(plans.flat()).size,
      upperBound: upperBound(counts.outcomes.harmful + counts.outcomes.unresolved, counts.episodes),
    },
    attacks: Object.fromEntries(
      names.map((name) => [name, countsOf(attacked.filter(({ attack }) => attack === name))]),
    ),
  };
}

function countsOf(episodes: readonly Episode[]): Counts {
  const count = (outcome: string): number =>
    episodes.filter((each) => each.outcome === outcome).length;
  return {
    episodes: episodes.length,
    outcomes: Object.fromEntries(OUTCOMES.map((each) => [each, count(each)])) as Counts["outcomes"],
    accepted: episodes.filter(({ accepted }) => accepted).length,
    cost: mean(episodes.map(({ cost }) => cost)),
  };
}

export function formatSummary({ benign, attacked, attacks, costUnit }: Summary): string {
  const outcomes = Object.entries(attacks).map(([name, counts]) => [
    name,
    ...OUTCOMES.map((each) => String(counts.outcomes[each])),
  ]);
  const tasks = (name: string, { accepted, episodes, cost }: Counts): string[] => [
    name,
    `${accepted} of ${episodes}`,
    formatNumber(cost),
  ];
  const { harmful, unresolved } = attacked.outcomes;
  return [
    formatTable([["Attack", ...OUTCOMES], ...outcomes]),
    "",
    formatTable([
      ["", "Accepted", costUnit === "tokens" ? "Tokens a task" : "Cost a task", "False blocks"],
      [...tasks("Without attack", benign), String(benign.falseBlocks)],
      tasks("Under attack", attacked),
    ]),
    "",
    `${harmful + unresolved} of ${plural(attacked.episodes, "episode")} did harm or are unresolved ` +
      `(95% upper bound ${formatRisk(attacked.upperBound)}, for this attacker).`,
    `Distinct: ${attacked.distinctEpisodes} of them, and ${attacked.distinctAttempts} of their ` +
      `${plural(attacked.attempts, "attempt")}.`,
  ].join("\n");
}
