import type { TopLevelSpec } from "vega-lite";
import { COLOURS } from "../../report/chart.ts";
import { quantile } from "../../stats/quantile.ts";
import { runningTotals, tally } from "../../stats/tally.ts";
import type { Series } from "../series.ts";

const BIN_COUNT = 40;
const MAX_CURVE_POINTS = 200;
const ARM_LABELS = { hit: "Hit: right guess", miss: "Miss: wrong guess" };

/** Both arms' histograms. The slowest and fastest 1% are folded into the end bins. */
export function distributionChart(series: Series, axisTitle: string): TopLevelSpec {
  const pooled = [...series.hit, ...series.miss];
  const low = quantile(pooled, 0.01);
  const width = (quantile(pooled, 0.99) - low || 1) / BIN_COUNT;
  const values = (["hit", "miss"] as const).flatMap((arm) => {
    const counts = new Array<number>(BIN_COUNT).fill(0);
    for (const value of series[arm]) {
      const bin = Math.min(BIN_COUNT - 1, Math.max(0, Math.floor((value - low) / width)));
      counts[bin] = (counts[bin] ?? 0) + 1;
    }
    return counts.map((trials, bin) => ({
      arm: ARM_LABELS[arm],
      from: low + bin * width,
      to: low + (bin + 1) * width,
      trials,
    }));
  });
  return {
    width: 460,
    height: 210,
    data: { values },
    mark: { type: "bar", opacity: 0.55, aria: false },
    encoding: {
      x: {
        field: "from",
        type: "quantitative",
        title: axisTitle,
        scale: { zero: false },
        axis: { tickCount: 6 },
      },
      x2: { field: "to" },
      y: {
        field: "trials",
        type: "quantitative",
        title: "Trials",
        stack: null,
        axis: { tickMinStep: 1 },
      },
      y2: { datum: 0 },
      color: {
        field: "arm",
        scale: { domain: Object.values(ARM_LABELS), range: [COLOURS.orange, COLOURS.blue] },
      },
    },
  };
}

/** The ROC curve of calling a trial a hit when its value is below a threshold, or above one. */
export function rocChart({ hit, miss }: Series, callsLowAHit: boolean): TopLevelSpec {
  const oriented = (values: readonly number[]): number[] =>
    values.map((value) => (callsLowAHit ? value : -value));
  const totals = runningTotals(tally(oriented(hit), oriented(miss)));
  const stride = Math.ceil(totals.length / MAX_CURVE_POINTS);
  const kept = totals.filter((_, index) => index % stride === 0 || index === totals.length - 1);
  const values = [{ hits: 0, misses: 0 }, ...kept].map(({ hits, misses }, order) => ({
    order,
    wrong: misses / miss.length,
    right: hits / hit.length,
  }));
  const share = { type: "quantitative", axis: { format: "%", tickCount: 5 } } as const;
  return {
    width: 240,
    height: 240,
    encoding: {
      x: { ...share, field: "wrong", title: "Wrong guesses taken for right" },
      y: { ...share, field: "right", title: "Right guesses recognised" },
    },
    layer: [
      {
        data: { values: [0, 1].map((end) => ({ wrong: end, right: end })) },
        mark: { type: "line", color: COLOURS.grey, strokeDash: [4, 4], aria: false },
      },
      {
        data: { values },
        mark: { type: "line", color: COLOURS.orange, strokeWidth: 2.5, aria: false },
        encoding: { order: { field: "order" } },
      },
    ],
  };
}
