import { parse, View } from "vega";
import { compile, type TopLevelSpec } from "vega-lite";
import { html, Markup } from "../../proto/report/html.ts";

/** Distinct also to colour-blind readers. */
export const COLOURS = { orange: "#d55e00", blue: "#0072b2", green: "#009e73", grey: "#8a94a3" };

const CONFIG = {
  font: "system-ui, sans-serif",
  view: { stroke: null },
  axis: { labelFontSize: 12, titleFontSize: 12, titleFontWeight: "normal", gridColor: "#eef1f4" },
  legend: { labelFontSize: 12, orient: "top", title: null, labelLimit: 320 },
} as const;

/** Draws a Vega-Lite chart here, so that the page needs no script. */
export async function svgOf(spec: TopLevelSpec): Promise<string> {
  const view = new View(parse(compile(spec, { config: CONFIG }).spec), { renderer: "none" });
  try {
    return await view.toSVG();
  } finally {
    view.finalize();
  }
}

export async function figure(spec: TopLevelSpec, caption: string): Promise<Markup> {
  return html`<figure>${new Markup(await svgOf(spec))}<figcaption>${caption}</figcaption></figure>`;
}
