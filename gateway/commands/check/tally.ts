import { formatNumber, plural } from "../../../proto/report/numbers.ts";
import { printable } from "../../../proto/report/printable.ts";
import { formatTable } from "../../../proto/report/table.ts";
import type { Examined } from "./examiner.ts";
import { type Finding, KINDS } from "./finding.ts";

const MAX_FINDINGS_PER_TENANT = 200;
const EXAMPLE_COUNT = 3;
const NO_TENANT = "(no tenant)";

type Counts = Record<"requests" | Finding["kind"], number>;

interface Counted extends Finding {
  requests: number;
  /** The file and line of the first few. */
  readonly examples: string[];
}

interface TenantReport extends Counts {
  readonly tenant: string | null;
  readonly findings: readonly Counted[];
}

/** Counts requests by tenant and finding. Its size depends on the config, and not on the log's length. */
export class Tally {
  readonly totals = noCounts();
  readonly #tenants = new Map<string | undefined, [Counts, Map<string, Counted>]>();

  add(at: string, { tenant, findings }: Examined): void {
    const [counts, known] = this.#tenants.get(tenant) ?? [noCounts(), new Map<string, Counted>()];
    this.#tenants.set(tenant, [counts, known]);
    for (const name of ["requests" as const, ...new Set(findings.map(({ kind }) => kind))]) {
      counts[name]++;
      this.totals[name]++;
    }
    const listed = (finding: Finding): [string, Finding] => {
      const key = JSON.stringify(finding);
      if (known.has(key) || known.size < MAX_FINDINGS_PER_TENANT) return [key, finding];
      const { kind } = finding;
      return [kind, { kind, code: "other", message: "Others, which --out lists.", settings: [] }];
    };
    for (const [key, finding] of new Map(findings.map(listed))) {
      const counted = known.get(key) ?? { ...finding, requests: 0, examples: [] };
      known.set(key, counted);
      if (++counted.requests <= EXAMPLE_COUNT) counted.examples.push(at);
    }
  }

  /** The worst off come first. */
  get tenants(): TenantReport[] {
    const reports = Array.from(this.#tenants, ([tenant = null, [counts, known]]) => {
      const findings = [...known.values()].sort(
        (left, right) =>
          KINDS.indexOf(left.kind) - KINDS.indexOf(right.kind) || right.requests - left.requests,
      );
      return { tenant, ...counts, findings };
    });
    return reports.sort(
      (left, right) => right.refused - left.refused || right.changed - left.changed,
    );
  }

  toString(): string {
    const { tenants, totals } = this;
    const columns = ["requests", ...KINDS] as const;
    const row = (name: string, counts: Counts): string[] => [
      name,
      ...columns.map((column) => formatNumber(counts[column])),
    ];
    const table = formatTable([
      ["tenant", ...columns],
      ...tenants.map((each) => row(each.tenant ?? NO_TENANT, each)),
      ...(tenants.length > 1 ? [row("all", totals)] : []),
    ]);
    const sections = tenants
      .filter(({ findings }) => findings.length > 0)
      .map(({ tenant, findings }) => [tenant ?? NO_TENANT, ...findings.map(linesOf)].join("\n"));
    return printable([...sections, table].join("\n\n"));
  }
}

function linesOf({ kind, code, status, message, settings, requests, examples }: Counted): string {
  const head = `${kind}, ${plural(requests, "request")}${status ? ` (${status} ${code})` : ""}`;
  const governed = settings.length > 0 ? `See ${settings.join(" and ")}. ` : "";
  return `  ${head}: ${message}\n    ${governed}First at ${examples[0]}.`;
}

function noCounts(): Counts {
  return { requests: 0, refused: 0, changed: 0, shared: 0, depends: 0 };
}
