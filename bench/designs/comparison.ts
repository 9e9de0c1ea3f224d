import { formatBytes, formatNumber, formatPercent, plural } from "../../proto/report/numbers.ts";
import { DEFAULT_MARGIN } from "../audit/plan.ts";
import { type Grade, gradeOf } from "../audit/report/grade.ts";
import { type AuditSize, BOUNDARIES, type Boundary, boundariesUpTo } from "./leak.ts";
import type { Rates } from "./rates.ts";
import type { DesignResult } from "./run-design.ts";
import type { Workload } from "./workload.ts";

/** A second, stronger audit, whose verdicts replace the first's. */
export interface Confirmation extends Pick<AuditSize, "samples" | "margin"> {
  readonly design: string;
  readonly boundaries: readonly Boundary[];
}

/** The `--json` output. Every figure in it is measured. */
export interface Comparison {
  readonly schemaVersion: 1;
  readonly model: string;
  readonly workload: Workload;
  readonly audit: AuditSize | null;
  /** In the form that `kvfence plan --bench-result` reads. */
  readonly worker: Omit<Rates, "tokensPerWord">;
  readonly boundary: Boundary;
  readonly recommended: string | null;
  readonly confirmations: readonly Confirmation[];
  readonly designs: readonly DesignResult[];
  readonly failures: readonly { readonly name: string; readonly reason: string }[];
}

/** Costs this close are the same: markers and rounding to blocks move them that much. */
const TIE_RATIO = 1.01;

function keeps({ leaks }: DesignResult, boundary: Boundary): boolean {
  return boundariesUpTo(boundary).every((one) => leaks?.[one].verdict === "bounded");
}

/** Whether the recommendation rests on more than a smoke test. */
export function isConfirmed({ designs, recommended, boundary }: Comparison): boolean {
  const leaks = designs.find(({ name }) => name === recommended)?.leaks;
  return leaks !== undefined && boundariesUpTo(boundary).every((one) => !leaks[one].isSmokeTest);
}

/**
 * The design with the least prefill among those that keep the boundary; of equals, the first listed.
 * Padding saves prefill but serves no more requests for it, so it is never named.
 */
export function cheapestKeeping(
  designs: readonly DesignResult[],
  boundary: Boundary,
): string | null {
  const candidates = designs.filter(
    (design) => design.name !== "padded" && keeps(design, boundary),
  );
  const least = Math.min(...candidates.map(({ prefillTokens }) => prefillTokens));
  return candidates.find(({ prefillTokens }) => prefillTokens <= TIE_RATIO * least)?.name ?? null;
}

export function headlineOf(comparison: Comparison): string {
  const { designs, recommended, boundary, audit } = comparison;
  if (audit === null) return "No audit was run, so no design is recommended.";
  if (designs.every(({ hitRatio }) => hitRatio === 0))
    return "No hit was counted, so no design is recommended.";
  const prefillOf = (wanted: string | null): number | undefined =>
    designs.find(({ name }) => name === wanted)?.prefillTokens;
  const [own, shared] = [prefillOf(recommended), prefillOf("shared")];
  if (own === undefined)
    return `No design that was run is shown to keep ${boundary}s apart by isolation.`;
  const price = shared
    ? ` It computes ${(own / shared).toFixed(2)} times the prefill tokens of shared.`
    : "";
  const strength = isConfirmed(comparison)
    ? `Its leak is bounded within ±${Math.min(DEFAULT_MARGIN, audit.margin)}.`
    : "This rests on a smoke test only.";
  return `The cheapest design that keeps ${boundary}s apart is ${recommended}. ${strength}${price}`;
}

export function workloadOf({ workload, model }: Comparison): string {
  const {
    name,
    tenants,
    users,
    sessions,
    turns,
    publicTokens,
    turnTokens,
    outputTokens,
    concurrency,
  } = workload;
  return (
    `The ${name} workload on ${model}: ${plural(tenants, "tenant")} × ${plural(users, "user")} × ${plural(sessions, "session")} × ` +
    `${plural(turns, "turn")}, with ${formatNumber(publicTokens)} public tokens, ${formatNumber(turnTokens)} a turn and ` +
    `${formatNumber(outputTokens)} a reply, ${concurrency} at a time.`
  );
}

export const COST_TITLES = [
  "Design",
  "Prefill tokens",
  "Hit ratio",
  "First token, median ms",
  "p99 ms",
  "Requests/s",
  "KV memory",
];

export function leakTitles({ audit, designs }: Comparison): string[] {
  return [
    ...(audit ? BOUNDARIES.map((boundary) => `Across ${boundary}s`) : []),
    ...(designs.some(({ contention }) => contention) ? ["To a second stream"] : []),
  ];
}

export function leakGrades({ leaks, contention }: DesignResult): Grade[] {
  return [...BOUNDARIES.map((one) => leaks?.[one]), contention].flatMap((leak) =>
    leak ? gradeOf(leak) : [],
  );
}

export function costCells(design: DesignResult): string[] {
  return [
    design.name,
    formatNumber(design.prefillTokens),
    formatPercent(design.hitRatio),
    ...[design.firstTokenMedianMs, design.firstTokenP99Ms, design.requestsPerSecond].map(
      formatNumber,
    ),
    design.kvBytes === null ? "unknown" : formatBytes(design.kvBytes),
  ];
}

export function notesOf({ audit, confirmations, designs, failures }: Comparison): string[] {
  const has = (wanted: string): boolean =>
    audit !== null && designs.some(({ name }) => name === wanted);
  const doubts = designs.flatMap(({ name, leaks, contention }) => {
    const all = [...Object.values(leaks ?? {}), contention];
    const reasons = new Set(all.flatMap((leak) => leak?.reasons ?? []));
    return [...reasons].map((reason) => `${name}: ${reason}`);
  });
  const notes = [
    "Every figure is measured. Times are to the first token. Prefill includes markers and the warm-up of the public prompt.",
    audit &&
      `Each design had up to ${audit.samples} trials an arm on secrets of ${audit.promptTokens} tokens, with a margin of ±${audit.margin}. ` +
        `A pass wider than ±${DEFAULT_MARGIN} is a smoke test, and no pass means secure.`,
    ...confirmations.map(
      ({ design, boundaries, samples, margin }) =>
        `${design} was audited again across ${boundaries.map((one) => `${one}s`).join(" and ")}, with ${samples} new trials an arm and a margin of ±${margin}.`,
    ),
    has("padded") &&
      "padded shares one cache and only hides its hits. Its replies wait as if nothing were cached, so it is never recommended. " +
        "Its pass is at most a smoke test: kvfence audit also adds load, and compares what replies say.",
    (has("padded") || has("none")) &&
      "The audit's control is waived for padded and none, where a caller's own repeat is not meant to show.",
    designs.length > 1 &&
      designs.every(({ hitRatio }) => hitRatio === 0) &&
      "The engine reported no cached tokens, so every prompt token counts as computed.",
    ...doubts,
    ...failures.map(({ name, reason }) => `${name} could not be run: ${reason}`),
  ];
  return notes.filter((note) => typeof note === "string");
}
