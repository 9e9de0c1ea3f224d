import { z } from "zod";
import { csvOf } from "../../proto/report/csv.ts";
import { formatNumber } from "../../proto/report/numbers.ts";
import { printable } from "../../proto/report/printable.ts";
import { formatTable } from "../../proto/report/table.ts";
import { CALENDAR } from "../core/calendar.ts";
import { within } from "../core/deadline.ts";
import { GatewayError } from "../core/errors.ts";
import { addTo, COUNTERS, type Counts, type NamedCounts, named } from "./counts.ts";
import type { Ledger } from "./ledger.ts";
import { DAY_MS, endOf, periodAt, periodsBetween, startOf } from "./periods.ts";
import type { Account } from "./usage-store.ts";

const DIMENSIONS = ["hour", "day", "tenant", "user", "key", "model"] as const;
const MAX_ROWS = 100_000;
const READ_DEADLINE_MS = 10_000;

type Dimension = (typeof DIMENSIONS)[number];

const period = z
  .string()
  .refine(
    (text) => !Number.isNaN(startOf(text)),
    "expected a month, a day or an hour in UTC, as in 2027-06, 2027-06-30 or 2027-06-30T18",
  );

export const usageQuerySchema = z
  .strictObject(
    {
      by: z
        .string()
        .transform((text) => text.split(",").map((word) => word.trim()))
        .pipe(z.array(z.enum(DIMENSIONS)))
        .default(["tenant"]),
      period: period.optional(),
      from: period.optional(),
      to: period.optional(),
      tenant: z.string().optional(),
      format: z.enum(["json", "csv", "table"]).default("json"),
    },
    "expected only by, period, from, to, tenant and format",
  )
  .refine(({ period, from, to }) => period === undefined || (from ?? to) === undefined, {
    error: "give this, or from and to",
    path: ["period"],
  })
  .refine(({ from, to }) => to === undefined || (from !== undefined && startOf(from) < endOf(to)), {
    error: "expected a period that starts no later than to",
    path: ["from"],
  });

export type UsageQuery = z.output<typeof usageQuerySchema>;
export type UsageRow = Partial<Record<Dimension, string>> & NamedCounts;

export interface UsageReport {
  readonly schemaVersion: 1;
  /** The first hour and the last. */
  readonly from: string;
  readonly to: string;
  readonly by: readonly Dimension[];
  readonly rows: readonly UsageRow[];
}

/** By default, of this month. */
export async function reportUsage(
  ledger: Ledger,
  query: Omit<UsageQuery, "format">,
): Promise<UsageReport> {
  const nowMs = CALENDAR.nowMs();
  const thisMonth = periodAt(nowMs, "month");
  const fromMs = startOf(query.period ?? query.from ?? thisMonth);
  const toMs = endOf(query.period ?? query.to ?? periodAt(Math.max(nowMs, fromMs), "month"));
  // Users and keys of different tenants may have one name.
  const needsTenant = query.by.includes("user") || query.by.includes("key");
  const by = DIMENSIONS.filter(
    (each) => query.by.includes(each) || (each === "tenant" && needsTenant),
  );

  const todayMs = startOf(periodAt(nowMs, "day"));
  const keptFromMs = Math.max(fromMs, todayMs - (ledger.retentionDays + 1) * DAY_MS);
  const periods = periodsBetween(keptFromMs, Math.min(toMs, todayMs + DAY_MS), by.includes("hour"));
  await ledger.flush();
  const sums = new Map<string, Counts>();
  for (const each of periods) {
    for (const [id, counts] of await readPeriod(ledger, each)) {
      const [tenant, user, key, model]: Account = JSON.parse(id);
      if (tenant !== (query.tenant ?? tenant)) continue;
      const names = { hour: each, day: each.split("T")[0], tenant, user, key, model };
      addTo(sums, JSON.stringify(by.map((dimension) => names[dimension])), counts);
    }
    if (sums.size > MAX_ROWS) {
      throw new GatewayError(
        "invalid_request",
        `That is over ${MAX_ROWS} rows. Ask for a shorter period, or one tenant.`,
      );
    }
  }

  const rows = [...sums]
    .sort(([left], [right]) => (left < right ? -1 : 1))
    .map(([id, counts]) => rowOf(by, JSON.parse(id), counts));
  return {
    schemaVersion: 1,
    from: periodAt(keptFromMs < toMs ? keptFromMs : fromMs, "hour"),
    to: periodAt(toMs - 1, "hour"),
    by,
    rows,
  };
}

export function readPeriod(
  { store }: Ledger,
  name: string,
  ids?: readonly string[],
): Promise<Map<string, Counts>> {
  return within(READ_DEADLINE_MS, store.read(name, ids)).catch((error) => {
    if (error instanceof GatewayError) throw error;
    throw new GatewayError("state_unavailable", "The state store cannot be read. Try again.");
  });
}

function rowOf(by: readonly Dimension[], names: readonly string[], counts: Counts): UsageRow {
  return {
    ...Object.fromEntries(by.map((dimension, index) => [dimension, names[index]])),
    ...named(counts),
  };
}

export function usageCsv({ by, rows }: UsageReport): string {
  return rows.length > 0 ? csvOf(rows) : `${[...by, ...COUNTERS].join(",")}\r\n`;
}

export function usageTable({ from, to, by, rows }: UsageReport): string {
  const cells = rows.map((row) => [
    ...by.map((dimension) => (row[dimension] || "-").replaceAll("\n", " ")),
    ...COUNTERS.map((counter) =>
      counter === "cost" ? row.cost.toFixed(4) : formatNumber(row[counter]),
    ),
  ]);
  const table = formatTable([[...by, ...COUNTERS], ...cells], by.length);
  return printable(`From ${from}:00 to ${to}:59, UTC\n\n${table}\n`);
}
