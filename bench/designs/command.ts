import { InputError, messageOf } from "../../proto/input/input-error.ts";
import { type Cell, csvOf } from "../../proto/report/csv.ts";
import { printable } from "../../proto/report/printable.ts";
import { formatTable } from "../../proto/report/table.ts";
import { DEFAULT_MARGIN, DEFAULT_PROMPT_TOKENS, DEFAULT_TRIALS, marginFor } from "../audit/plan.ts";
import { DESIGNS, designsNamed } from "../design.ts";
import { makeOutputFolder, writeReports } from "../report/output.ts";
import {
  COST_TITLES,
  type Comparison,
  cheapestKeeping,
  costCells,
  headlineOf,
  leakGrades,
  leakTitles,
  notesOf,
  workloadOf,
} from "./comparison.ts";
import { confirmCheapest } from "./confirm.ts";
import type { AuditSize, Boundary } from "./leak.ts";
import { measureRates } from "./rates.ts";
import { type DesignResult, runDesign } from "./run-design.ts";
import { targetOf } from "./target.ts";
import { type Lengths, WORKLOADS, type Workload } from "./workload.ts";

export interface DesignsFlags extends Partial<Lengths>, Omit<Workload, keyof Lengths | "name"> {
  readonly workload: Workload["name"];
  readonly config?: string;
  readonly model?: string;
  readonly design?: readonly string[];
  readonly boundary: Boundary;
  readonly audit: boolean;
  readonly full?: boolean;
  readonly samples?: number;
  readonly margin?: number;
  readonly alpha?: number;
  readonly secretTokens?: number;
  readonly json?: boolean;
  readonly out?: string;
}

const QUICK_TRIALS = 50;
const QUICK_SECRET_TOKENS = 200;
const MAX_CONVERSATIONS = 20_000;

/** `kvfence bench designs`. */
export async function runDesignsBench(flags: DesignsFlags): Promise<void> {
  const { out, boundary } = flags;
  const target = targetOf(flags.config, flags.model);
  const workload = workloadFrom(flags);
  const audit = auditSizeFrom(flags);
  if (out !== undefined) makeOutputFolder(out);
  const { tokensPerWord, ...worker } = await measureRates(target, workload);

  const wanted = flags.design ? designsNamed(flags.design) : DESIGNS;
  const setup = { target, workload, tokensPerWord, audit };
  const screened: DesignResult[] = [];
  const failures: Comparison["failures"][number][] = [];
  const files: Record<string, string> = {};
  for (const [index, design] of wanted.entries()) {
    console.error(`Design ${index + 1} of ${wanted.length}: ${design.name}`);
    try {
      screened.push(
        await runDesign(design, setup, (trace) => {
          files["trace.jsonl"] = trace;
        }),
      );
    } catch (error) {
      // An engine may serve some designs and be refused for others.
      failures.push({ name: design.name, reason: messageOf(error) });
    }
  }
  if (screened.length === 0) throw new Error(`no design could be run: ${failures[0]?.reason}`);

  // With no counters, every design would seem to cost the same.
  const hasCounters = screened.some(({ hitRatio }) => hitRatio > 0);
  // Whoever sizes the audit has chosen its strength.
  const isQuick = !flags.full && (flags.samples ?? flags.margin) === undefined;
  const confirmed =
    audit && isQuick && hasCounters
      ? await confirmCheapest(screened, boundary, setup, audit)
      : { designs: screened, confirmations: [], failures: [] };
  const { designs, confirmations } = confirmed;
  failures.push(...confirmed.failures);
  const recommended = hasCounters ? cheapestKeeping(designs, boundary) : null;
  const comparison: Comparison = {
    schemaVersion: 1,
    model: target.description,
    workload,
    audit: audit ?? null,
    worker,
    boundary,
    recommended,
    confirmations,
    designs,
    failures,
  };
  const json = JSON.stringify(comparison, null, 2);
  if (out !== undefined) {
    const drawn = await (await import("./page.ts")).drawnReports(comparison);
    writeReports(out, {
      ...drawn,
      "designs.json": `${json}\n`,
      "designs.csv": csvOf(designs.map(csvRow)),
      ...files,
    });
  }
  console.log(flags.json ? json : summaryOf(comparison));
  if (failures.length > 0) process.exitCode = 1;
}

function workloadFrom(flags: DesignsFlags): Workload {
  const { workload: name, tenants, users, sessions, concurrency, seed } = flags;
  if (tenants * users * sessions > MAX_CONVERSATIONS) {
    throw new InputError(
      `tenants × users × sessions can be at most ${MAX_CONVERSATIONS}; kvfence plan projects larger fleets`,
    );
  }
  const { publicTokens, turnTokens, turns, outputTokens } = { ...WORKLOADS[name], ...flags };
  return {
    name,
    tenants,
    users,
    sessions,
    publicTokens,
    turnTokens,
    turns,
    outputTokens,
    concurrency,
    seed,
  };
}

function auditSizeFrom({
  audit,
  full,
  samples: given,
  margin,
  alpha,
  secretTokens,
  seed,
}: DesignsFlags): AuditSize | undefined {
  if (!audit) return undefined;
  const samples = given ?? (full ? DEFAULT_TRIALS : QUICK_TRIALS);
  const promptTokens = secretTokens ?? (full ? DEFAULT_PROMPT_TOKENS : QUICK_SECRET_TOKENS);
  return {
    samples,
    margin: margin ?? (samples >= DEFAULT_TRIALS ? DEFAULT_MARGIN : marginFor(samples)),
    alpha,
    promptTokens,
    seed,
  };
}

function csvRow({ leaks, contention, ...cost }: DesignResult): Record<string, Cell> {
  const verdicts = Object.entries(leaks ?? {}).flatMap(([boundary, { verdict, auc }]) => [
    [`${boundary}Verdict`, verdict],
    [`${boundary}Auc`, auc],
  ]);
  const strengths = Object.entries(leaks ?? {}).map(([boundary, { isSmokeTest }]) => [
    `${boundary}IsSmokeTest`,
    isSmokeTest,
  ]);
  return {
    ...cost,
    ...Object.fromEntries([...verdicts, ...strengths]),
    ...(leaks && { contentionVerdict: contention?.verdict ?? null }),
  };
}

function summaryOf(comparison: Comparison): string {
  const rows = comparison.designs.map((design) => [...costCells(design), ...leakGrades(design)]);
  const table = formatTable([[...COST_TITLES, ...leakTitles(comparison)], ...rows]);
  return printable(
    [workloadOf(comparison), table, notesOf(comparison).join("\n"), headlineOf(comparison)].join(
      "\n\n",
    ),
  );
}
