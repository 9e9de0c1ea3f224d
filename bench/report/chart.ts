import { parse, View } from "vega";
import { type Config, compile, type TopLevelSpec } from "vega-lite";
import { html, Markup } from "../../proto/report/html.ts";

/** Distinct also to colour-blind readers. */
export const COLOURS = { orange: "#d55e00", blue: "#0072b2", green: "#009e73", grey: "#8a94a3" };

const CONFIG = {
  font: "system-ui, sans-serif",
  view: { stroke: null },
  axis: { labelFontSize: 12, titleFontSize: 12, titleFontWeight: "normal", gridColor: "#eef1f4" },
  legend: { labelFontSize: 12, orient: "top", title: null, labelLimit: 320 },
} as const;

/** With its axes and labels. It fits a screen of 360 px, inside the page's margins. */
const PHONE_WIDTH_PX = 328;
const PHONE_CONFIG: Config = {
  ...CONFIG,
  autosize: { type: "fit-x", contains: "padding" },
  legend: { ...CONFIG.legend, direction: "vertical" },
};

/** Draws a Vega-Lite chart here, so that the page needs no script. */
export async function svgOf(spec: TopLevelSpec, config: Config = CONFIG): Promise<string> {
  const view = new View(parse(compile(spec, { config }).spec), { renderer: "none" });
  try {
    return await view.toSVG();
  } finally {
    view.finalize();
  }
}

/** A phone gets a drawing of its own, since scaling the wide one down would shrink its text too. */
export async function figure(
  spec: TopLevelSpec,
  caption: string,
  narrowSpec: TopLevelSpec = spec,
): Promise<Markup> {
  const fitted = { ...narrowSpec, width: PHONE_WIDTH_PX } as TopLevelSpec;
  const [wide, narrow] = await Promise.all([svgOf(spec), svgOf(fitted, PHONE_CONFIG)]);
  return html`<figure><div class="wide">${new Markup(wide)}</div><div class="narrow">${new Markup(narrow)}</div>
    <figcaption>${caption}</figcaption></figure>`;
}
