import type { TopLevelSpec } from "vega-lite";
import { COLOURS, figure } from "../report/chart.ts";
import { html, table } from "../report/html.ts";
import { formatNumber } from "../report/numbers.ts";
import { page } from "../report/page.ts";
import type { Hardware } from "./hardware.ts";
import { BASIS_KEY, notesOf, tableOf } from "./presentation.ts";
import type { Plan } from "./sizing.ts";

export async function pageOf(plan: Plan, hardware: Hardware): Promise<string> {
  const [header = [], ...rows] = tableOf(plan);
  return page(
    "Capacity plan",
    html`<h1>Capacity plan</h1>
      <p class="quiet">${plan.workload}.</p>
      <p>A design says who may reuse each other's cached prompts. The <b>+public</b> designs also compute a
      registered system prompt once for everyone; <b>padded</b> is shared with delayed replies; <b>none</b> has no
      cache. This page projects cost only: <code>kvfence bench designs</code> measures what each one leaks.</p>
      ${table(header, rows)}
      <p class="quiet">${BASIS_KEY}</p>
      <div class="figures">
        ${await figure(hoursChart(plan), "The time that replicas spend on prefill, over the whole workload.")}
        ${await figure(curveChart(plan), "The share of prompt blocks that hit, as the cache grows. Designs with the same curve share a line.")}
      </div>
      <h2>What this rests on</h2>
      <ul>${notesOf(plan, hardware).map((note) => html`<li>${note}</li>`)}</ul>`,
  );
}

function hoursChart({ designs }: Plan): TopLevelSpec {
  return {
    width: 220,
    height: { step: 28 },
    data: {
      values: designs.map(({ name, replicaHours }) => ({
        name,
        replicaHours,
        label: formatNumber(replicaHours),
      })),
    },
    encoding: {
      y: { field: "name", type: "nominal", sort: null, title: null },
      x: {
        field: "replicaHours",
        type: "quantitative",
        title: "Replica-hours",
        axis: { tickCount: 3 },
      },
    },
    layer: [
      { mark: { type: "bar", color: COLOURS.blue } },
      {
        mark: { type: "text", align: "left", dx: 4, fontSize: 12 },
        encoding: { text: { field: "label" } },
      },
    ],
  };
}

function curveChart({ designs }: Plan): TopLevelSpec {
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
    width: 400,
    height: 240,
    data: { values },
    mark: { type: "line", point: true, opacity: 0.8 },
    encoding: {
      x: {
        field: "capacityTokens",
        type: "quantitative",
        title: "Cache size in tokens",
        scale: { type: "log" },
        axis: { format: "~s", tickCount: 5 },
      },
      y: {
        field: "blockHitRatio",
        type: "quantitative",
        title: "Hit ratio",
        axis: { format: "%" },
      },
      color: {
        field: "designs",
        type: "nominal",
        sort: null,
        legend: { orient: "bottom", direction: "vertical", labelLimit: 0 },
      },
    },
  };
}
