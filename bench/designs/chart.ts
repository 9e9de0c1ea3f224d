import type { TopLevelSpec } from "vega-lite";
import { DEFAULT_MARGIN } from "../audit/plan.ts";
import { type Grade, gradeOf } from "../audit/report/grade.ts";
import { COLOURS } from "../report/chart.ts";
import type { Comparison } from "./comparison.ts";
import type { Leak } from "./leak.ts";

interface Point {
  readonly name: string;
  readonly cost: number;
  readonly auc: number;
  readonly verdict: Grade;
}

/** Points this close, in log cost and in AUC, would have their labels overlap. */
const NEAR_LOG_COST = 0.3;
const NEAR_AUC = 0.12;
/** About a line of text, which is less of the taller, narrow chart. */
const LABEL_STEP_AUC = { wide: 0.032, narrow: 0.022 };

/** Each design's leak across the chosen boundary, against its prefill. On a phone, all costs are near. */
export function leakAgainstCost({ designs, boundary }: Comparison, isNarrow = false): TopLevelSpec {
  const least = Math.min(...designs.map(({ prefillTokens }) => prefillTokens));
  const points = designs.flatMap(({ name, prefillTokens, leaks, contention }) => {
    const pointOf = (label: string, leak: Leak | undefined): Point[] =>
      leak
        ? [{ name: label, cost: prefillTokens / least, auc: leak.auc, verdict: gradeOf(leak) }]
        : [];
    return [
      ...pointOf(name, leaks?.[boundary]),
      ...pointOf(`${name}, to a second stream`, contention),
    ];
  });
  // Labels go towards the middle, where there are no points, and stack where their points crowd.
  const values = points.map((point) => {
    const crowd = points.filter(
      (other) =>
        (isNarrow || Math.abs(Math.log(other.cost / point.cost)) < NEAR_LOG_COST) &&
        Math.abs(other.auc - point.auc) < NEAR_AUC,
    );
    const rank = crowd
      .toSorted((left, right) => right.cost - left.cost || left.auc - right.auc)
      .indexOf(point);
    const offset = LABEL_STEP_AUC[isNarrow ? "narrow" : "wide"] * (rank + 1.2);
    const aucs = crowd.map(({ auc }) => auc);
    return {
      ...point,
      labelAuc: point.auc > 0.75 ? Math.min(...aucs) - offset : Math.max(...aucs) + offset,
    };
  });
  const highest = Math.max(...points.map(({ cost }) => cost));
  const y = { type: "quantitative" as const, scale: { domain: [0.48, 1.02], nice: false } };
  const x = {
    field: "cost",
    type: "quantitative" as const,
    title: isNarrow
      ? "Cost: multiple of the least prefill"
      : "Cost: prefill tokens, as a multiple of the cheapest design's",
    scale: { type: "log" as const, domain: [0.9, 1.4 * highest], nice: false },
    axis: {
      values: [1, 1.5, 2, 3, 5, 10, 20, 50, 100],
      labelExpr: "datum.value + '×'",
      labelOverlap: "greedy" as const,
    },
  };
  const band = { cost: 0.9, to: 1.4 * highest, auc: 0.5, top: 0.5 + DEFAULT_MARGIN };
  return {
    width: 640,
    height: isNarrow ? 400 : 320,
    background: "white",
    data: { values },
    encoding: { x },
    layer: [
      {
        data: { values: [band] },
        mark: { type: "rect", color: COLOURS.green, opacity: 0.08 },
        encoding: { x2: { field: "to" }, y: { ...y, field: "auc" }, y2: { field: "top" } },
      },
      {
        data: { values: [band] },
        mark: {
          type: "text",
          align: "right",
          baseline: "top",
          dx: -4,
          dy: 4,
          color: "#14602f",
          fontSize: 12,
          text: isNarrow ? "" : `Within ±${DEFAULT_MARGIN} of chance`,
        },
        encoding: { x: { ...x, field: "to" }, y: { ...y, field: "top" } },
      },
      {
        mark: { type: "rule", color: COLOURS.grey, opacity: 0.6 },
        encoding: {
          y: {
            ...y,
            field: "auc",
            title: `Leak across ${boundary}s: best AUC, where 0.5 is chance`,
          },
          y2: { field: "labelAuc" },
        },
      },
      {
        mark: { type: "text", align: "left", dx: 4, fontSize: 13 },
        encoding: { y: { ...y, field: "labelAuc" }, text: { field: "name" } },
      },
      {
        mark: { type: "point", filled: true, size: 110, opacity: 0.9 },
        encoding: {
          y: { ...y, field: "auc" },
          color: {
            field: "verdict",
            scale: {
              domain: ["leak", "bounded", "smoke test", "inconclusive"],
              range: [COLOURS.orange, COLOURS.green, COLOURS.blue, COLOURS.grey],
            },
          },
        },
      },
    ],
  };
}
