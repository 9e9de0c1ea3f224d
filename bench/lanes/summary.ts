import { formatNumber, plural } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import type { BehaviourName } from "./behaviours.ts";
import type { Felt, Neighbour } from "./neighbour.ts";
import type { Figures, Price } from "./price.ts";

const BEHAVIOUR_WORDS: Record<BehaviourName, string> = {
  idle: "Is idle",
  flood: "Floods",
  schema: "Sends a costly schema",
  hangUp: "Hangs up",
};
const OBSERVABLE_WORDS = { longestGapMs: "longest gap", durationMs: "duration" };

export function priceSummary(prices: readonly Price[]): string {
  return prices.map(priceTable).join("\n\n");
}

function priceTable({ tenants, withLanes, withoutLanes, overruns }: Price): string {
  const row = (label: string, figureOf: (figures: Figures) => number): string[] => {
    const [laned, plain] = [figureOf(withLanes), figureOf(withoutLanes)];
    return [label, formatNumber(laned), formatNumber(plain), (laned / plain).toFixed(2)];
  };
  const busyRow = (streams: number): string[] =>
    row(
      `All busy with ${plural(streams, "stream")} each, tokens a second`,
      ({ allBusyTps }) => allBusyTps[streams] ?? 0,
    );
  const table = formatTable([
    [`${tenants} tenants`, "lanes", "no lanes", "ratio"],
    ...Object.keys(withLanes.allBusyTps).map(Number).map(busyRow),
    row("One request alone, ms to its first token", (figures) => figures.loneFirstTokenMs),
    row("One request alone, ms to its end", (figures) => figures.loneReplyMs),
  ]);
  return `${table}\n${plural(overruns, "overrun")}.`;
}

export function neighbourSummary(neighbour: Neighbour): string {
  const { withLanes, withoutLanes, samples, controlSamples, overruns } = neighbour;
  const rows = withLanes.map((felt, index) => [
    BEHAVIOUR_WORDS[felt.behaviour],
    OBSERVABLE_WORDS[felt.observable],
    ...cellsOf(felt),
    ...cellsOf(withoutLanes[index]),
  ]);
  const header = [
    "The neighbour",
    "The stream's",
    "AUC, lanes",
    "ms added",
    "AUC, no lanes",
    "ms added",
  ];
  return [
    "What a stream feels of another tenant, against that tenant being idle. An AUC of 0.5 is chance.",
    formatTable([header, ...rows]),
    `${plural(samples, "stream")} for each behaviour with lanes, and ${controlSamples} without. ` +
      `${plural(overruns, "slot")} overran.`,
  ].join("\n\n");
}

function cellsOf(felt: Felt | undefined): string[] {
  if (felt === undefined) return [];
  const [auc, low, high] = [felt.auc, felt.aucLow, felt.aucHigh].map((value) => value.toFixed(3));
  return [`${auc} (${low}–${high})`, felt.medianAddedMs.toFixed(2)];
}
