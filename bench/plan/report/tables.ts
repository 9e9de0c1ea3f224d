import { formatBytes, formatNumber, formatPercent } from "../../../proto/report/numbers.ts";
import { sum } from "../../stats/sum.ts";
import type { Figures } from "../figures.ts";
import type { Opening } from "../logs/log.ts";
import type { Plan } from "../plan.ts";
import { formatRange, titleOf } from "./answer.ts";

const MAX_LISTED_OPENINGS = 10;

/** A header, and then the rows. */
export type Table = string[][];

interface Column {
  readonly title: string;
  /** Null where an input for it is missing. */
  cellOf(figures: Figures): string | null;
}

function column(
  title: string,
  figure: Exclude<keyof Figures, "bottleneck">,
  format: (value: number) => string = formatNumber,
): Column {
  return { title, cellOf: ({ [figure]: value }) => (value === null ? null : format(value)) };
}

const GPUS = column("GPUs", "gpus");
const HIT_RATIO = column("Hit ratio", "blockHitRatio", formatPercent);
const PREFILL = column("Prefill tokens a request", "prefillTokensPerRequest");
const BOTTLENECK: Column = { title: "Bound by", cellOf: ({ bottleneck }) => bottleneck };

const DESIGN_COLUMNS: readonly Column[] = [
  GPUS,
  BOTTLENECK,
  HIT_RATIO,
  PREFILL,
  column("Replica-hours of prefill", "replicaHours"),
  column("Requests/s a replica", "saturationRequestsPerSecond"),
  column("Cache KV", "cacheBytes", formatBytes),
  column("In host memory", "hostCacheBytes", formatBytes),
  column("Running KV", "runningKvBytes", formatBytes),
];

export function choicesTable(plan: Plan): Table {
  const { choices, ownedFleet } = plan;
  const sharedGpus = choices[0]?.gpus ?? 0;
  const signed = (value: number): string => `${value > 0 ? "+" : ""}${formatNumber(value)}`;
  const [header = [], ...rows] = cellsOf(choices, [
    GPUS,
    column("Over shared", "gpus", (gpus) => signed(gpus - sharedGpus)),
    ...(ownedFleet
      ? [
          column("Fits your fleet", "gpus", (gpus) =>
            gpus <= ownedFleet.usableGpus ? "yes" : "no",
          ),
        ]
      : []),
    column("Cost a month", "monthlyCost"),
    column("Of that, host memory", "hostMonthlyCost"),
    HIT_RATIO,
    column("From host memory", "hostHitRatio", formatPercent),
    column("Loading, ms a request", "hostLoadMsPerRequest"),
    PREFILL,
    BOTTLENECK,
  ]);
  return [
    ["Choice", "Isolates", ...header],
    ...choices.map(({ name, design }, index) => [
      titleOf(plan, name),
      name === "shared" ? "no one" : `${design.replace("+public", "")}s`,
      ...(rows[index] ?? []),
    ]),
  ];
}

export function designsTable({ designs }: Plan): Table {
  const [header = [], ...rows] = cellsOf(designs, DESIGN_COLUMNS);
  const named = designs.map(({ name }, index) => [name, ...(rows[index] ?? [])]);
  return [["Design", ...header], ...joinEqualRows(named)];
}

export function curveTable({ designs, blockTokens }: Plan): Table {
  const curves = designs.filter(({ curve }) => curve.length > 0);
  const sizes = curves[0]?.curve.map((point) => formatNumber(point.capacityTokens / blockTokens));
  const rows = curves.map(({ name, curve }) => [
    name,
    ...curve.map(({ blockHitRatio }) => formatPercent(blockHitRatio)),
  ]);
  return [["Hit ratio at blocks", ...(sizes ?? [])], ...joinEqualRows(rows)];
}

export function sensitivityTable({ sensitivities, recommended }: Plan): Table {
  const table = [
    ["If this input is off", "GPUs", "Over shared"],
    ...sensitivities.map(({ input, gpus, extraGpus }) => [
      input,
      formatRange(gpus),
      formatRange(extraGpus),
    ]),
  ];
  return recommended === null ? table.map((row) => row.slice(0, 2)) : table;
}

export function openingsTable({ openings }: Plan): Table {
  const rest = openings.slice(MAX_LISTED_OPENINGS);
  const restTotals = (["pinnedTokens", "savedTokens"] as const).map((figure) =>
    formatNumber(sum(rest.map((opening) => opening[figure]))),
  );
  const restRow = [`${formatNumber(rest.length)} more, in the JSON`, "", "", "", "", ...restTotals];
  return [
    [
      ...["Opening first seen at", "Who can register it", "Tokens", "Requests", "Users"],
      ...["Tokens pinned", "Prefill tokens saved if registered"],
    ],
    ...openings.slice(0, MAX_LISTED_OPENINGS).map(openingRow),
    ...(rest.length > 0 ? [restRow] : []),
  ];
}

function openingRow(opening: Opening): string[] {
  const { line, file, registrant, tokens, requests, users, pinnedTokens, savedTokens } = opening;
  return [
    file ? `${file}:${line}` : `line ${line}`,
    `the ${registrant}`,
    ...[tokens, requests, users, pinnedTokens, savedTokens].map(formatNumber),
  ];
}

export function hasRows(table: Table): boolean {
  return table.length > 1;
}

/** Leaves out the columns that lack an input. */
function cellsOf(rows: readonly Figures[], columns: readonly Column[]): Table {
  const known = columns.filter(({ cellOf }) => rows.some((row) => cellOf(row) !== null));
  return [
    known.map(({ title }) => title),
    ...rows.map((row) => known.map(({ cellOf }) => cellOf(row) ?? "")),
  ];
}

/** Rows that differ only in their first cell become one, which lists those. */
function joinEqualRows(rows: Table): Table {
  const joined = new Map<string, string[]>();
  for (const [name = "", ...cells] of rows) {
    const key = JSON.stringify(cells);
    const earlier = joined.get(key)?.[0];
    joined.set(key, [earlier === undefined ? name : `${earlier}, ${name}`, ...cells]);
  }
  return [...joined.values()];
}
