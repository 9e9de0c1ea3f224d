import type { TopLevelSpec } from "vega-lite";
import { formatNumber } from "../../../proto/report/numbers.ts";
import { COLOURS } from "../../report/chart.ts";
import type { Plan } from "../plan.ts";
import { titleOf } from "./answer.ts";

const TITLES_ABOVE = {
  mark: { type: "text", align: "left", dy: -15, fontSize: 12 },
  encoding: { x: { value: 0 }, text: { field: "title" } },
} as const;

const ONE_NAME_A_LINE = { labelExpr: "split(datum.label, ', ')", rowPadding: 8 };

/** On a phone the titles stand above their bars, since beside them they would leave no room. */
export function choicesChart(plan: Plan, isNarrow = false): TopLevelSpec {
  const { choices, recommended, peakRequestsPerSecond } = plan;
  const values = choices.map(({ name, gpus, replicaHours }) => ({
    title: titleOf(plan, name),
    size: gpus ?? replicaHours,
    label: formatNumber(gpus ?? replicaHours),
    colour: name === recommended ? COLOURS.blue : COLOURS.grey,
  }));
  return {
    width: 640,
    height: values.length * (isNarrow ? 44 : 26),
    data: { values },
    encoding: {
      y: {
        field: "title",
        type: "nominal",
        sort: null,
        title: null,
        axis: isNarrow ? null : { labelLimit: 0 },
      },
      x: {
        field: "size",
        type: "quantitative",
        title: peakRequestsPerSecond === null ? "Replica-hours of prefill" : "GPUs at the peak",
        axis: { tickCount: 5, tickMinStep: 1 },
      },
    },
    layer: [
      {
        mark: { type: "bar", height: isNarrow ? 14 : undefined },
        encoding: { color: { field: "colour", type: "nominal", scale: null } },
      },
      ...(isNarrow ? [TITLES_ABOVE] : []),
      {
        mark: { type: "text", align: "left", dx: 4, fontSize: 12 },
        encoding: { text: { field: "label" } },
      },
    ],
  };
}

export function curveChart({ designs }: Plan, isNarrow = false): TopLevelSpec {
  const namesByCurve = new Map<string, string[]>();
  for (const { name, curve } of designs) {
    const key = JSON.stringify(curve);
    namesByCurve.set(key, [...(namesByCurve.get(key) ?? []), name]);
  }
  const values = [...namesByCurve.values()].flatMap((names) => {
    const curve = designs.find(({ name }) => name === names[0])?.curve ?? [];
    return curve.map((point) => ({ ...point, designs: names.join(", ") }));
  });
  return {
    width: 640,
    height: 240,
    data: { values },
    mark: { type: "line", point: true, opacity: 0.8 },
    encoding: {
      x: {
        field: "capacityTokens",
        type: "quantitative",
        title: "Size of one cache, in tokens",
        scale: { type: "log" },
        axis: { format: "~s", tickCount: 5 },
      },
      y: {
        field: "blockHitRatio",
        type: "quantitative",
        title: "Hit ratio",
        scale: { domain: [0, 1] },
        axis: { format: "%" },
      },
      color: {
        field: "designs",
        type: "nominal",
        sort: null,
        legend: {
          orient: "bottom",
          direction: "vertical",
          labelLimit: 0,
          ...(isNarrow && ONE_NAME_A_LINE),
        },
      },
    },
  };
}
