import { type UsageReport, usageCsv, usageTable } from "../usage/report.ts";
import { type AdminFlags, askAdmin } from "./admin-client.ts";

const QUERY_FLAGS = ["by", "period", "from", "to", "tenant"] as const;

type UsageFlags = AdminFlags &
  Partial<Record<(typeof QUERY_FLAGS)[number], string>> & { readonly csv?: boolean };

/** `kvfence usage`. */
export async function runUsage(flags: UsageFlags): Promise<void> {
  const query = new URLSearchParams();
  for (const name of QUERY_FLAGS) if (flags[name] !== undefined) query.set(name, flags[name]);
  const report = await askAdmin<UsageReport & { isKnown?: boolean }>(`usage?${query}`, flags);
  if (report.isKnown === false)
    console.error("No key or issuer speaks for this tenant. Check its spelling.");
  if (flags.json) console.log(JSON.stringify(report));
  else process.stdout.write(flags.csv ? usageCsv(report) : usageTable(report));
}
