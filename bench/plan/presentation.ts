import { csvOf } from "../report/csv.ts";
import { formatBytes, formatNumber, formatPercent } from "../report/numbers.ts";
import { printable } from "../report/output.ts";
import { formatTable } from "../report/table.ts";
import type { Hardware } from "./hardware.ts";
import type { DesignPlan, Figures, Plan } from "./sizing.ts";

interface Column {
  readonly figure: keyof Figures;
  readonly title: string;
  readonly format?: (value: number) => string;
}

const COLUMNS: readonly Column[] = [
  { figure: "blockHitRatio", title: "Hit ratio", format: formatPercent },
  { figure: "prefillTokensPerRequest", title: "Prefill tokens a request" },
  { figure: "replicaHours", title: "Replica-hours" },
  { figure: "prefillCost", title: "Prefill cost" },
  { figure: "saturationRequestsPerSecond", title: "Requests/s a replica" },
  { figure: "replicasAtPeak", title: "Replicas at peak" },
  { figure: "peakCostPerHour", title: "Peak cost an hour" },
  { figure: "cacheBytes", title: "Cache KV", format: formatBytes },
  { figure: "runningKvBytes", title: "Running KV", format: formatBytes },
];

export const BASIS_KEY =
  "(m) measured, (r) replayed from the trace, (a) assumed, or resting on an assumption.";

/** The header and rows of the main table, without the columns that lack an input. */
export function tableOf({ designs }: Plan): string[][] {
  const columns = COLUMNS.filter(({ figure }) => designs.some((design) => design[figure] !== null));
  const cellOf = (design: DesignPlan, { figure, format = formatNumber }: Column): string => {
    const bottleneck = figure === "replicasAtPeak" ? `, ${design.bottleneck}` : "";
    return `${format(design[figure] ?? 0)}${bottleneck} (${design.basis[figure][0]})`;
  };
  return [
    ["Design", ...columns.map(({ title }) => title)],
    ...designs.map((design) => [design.name, ...columns.map((column) => cellOf(design, column))]),
  ];
}

/** What the figures rest on, in sentences. */
export function notesOf(
  plan: Plan,
  { prefill, decode, kv, headroom, streamTps }: Hardware,
): string[] {
  const { sizedFor, peakRequestsPerSecond: peak } = plan;
  const range =
    kv && kv.lowBytesPerToken < kv.bytesPerToken ? `${formatNumber(kv.lowBytesPerToken)} to ` : "";
  const notes = [
    `Replica-hours are prefill alone, at ${formatNumber(prefill.tokensPerSecond)} tokens a second (${prefill.basis}).`,
    sizedFor.length === 1
      ? "Sized for prefill only. With output lengths, --decode-tps counts decoding, and --gpu-memory-gib running requests' KV."
      : `Sized for ${sizedFor.join(" and ")}.`,
    decode &&
      sizedFor.includes("decode") &&
      `A replica decodes ${formatNumber(decode.tokensPerSecond)} tokens a second in all (${decode.basis}).`,
    sizedFor.includes("memory") &&
      `A request holds its KV while it decodes at ${formatNumber(streamTps)} tokens a second. Cache KV is not in the count of replicas.`,
    peak === null
      ? "Give --requests-per-second for replicas at peak."
      : `Replicas at peak serve ${formatNumber(peak)} requests a second with ${formatPercent(headroom)} headroom. Beside each is what binds it.`,
    kv
      ? `KV takes ${range}${formatNumber(kv.bytesPerToken)} bytes a token: ${kv.derivation}.${range && " Memory is sized at the larger."}`
      : "Give --model-config for KV memory.",
    `Auto padding adds about ${formatNumber(plan.paddingAddedMs)} ms to the mean first token of shared (${plan.paddingBasis}).`,
    ...plan.assumptions,
  ];
  return notes.filter((note) => typeof note === "string");
}

export function summaryOf(plan: Plan, hardware: Hardware): string {
  const curves = plan.designs.filter(
    ({ basis, curve }) => basis.blockHitRatio === "replayed" && curve.length > 0,
  );
  const sizes = curves[0]?.curve.map(({ capacityTokens }) =>
    formatNumber(capacityTokens / plan.blockTokens),
  );
  const rows = curves.map(({ name, curve }) => [
    name,
    ...curve.map(({ blockHitRatio }) => formatPercent(blockHitRatio)),
  ]);
  const sections = [
    `${plan.workload}.`,
    `${formatTable(tableOf(plan))}\n${BASIS_KEY}`,
    sizes && formatTable([["Hit ratio (r) at blocks", ...sizes], ...rows]),
    notesOf(plan, hardware).join("\n"),
  ];
  return printable(sections.filter(Boolean).join("\n\n"));
}

export function designsCsv({ designs }: Plan): string {
  const bases = ({ basis }: DesignPlan): object =>
    Object.fromEntries(Object.entries(basis).map(([figure, kind]) => [`${figure}Basis`, kind]));
  return csvOf(
    designs.map((design) => {
      const { basis: _basis, curve: _curve, ...figures } = design;
      return { ...figures, ...bases(design) };
    }),
  );
}

export function curveCsv({ designs }: Plan): string {
  return csvOf(
    designs.flatMap(({ name, curve, basis }) =>
      curve.map((point) => ({ name, ...point, basis: basis.blockHitRatio })),
    ),
  );
}
