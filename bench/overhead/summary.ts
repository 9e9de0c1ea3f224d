import { formatBytes } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { type CaseName, titleOf } from "./cases.ts";
import type { Comparison, Figures, ObfuscationPrice, ProofPrice } from "./figures.ts";
import { GATEWAY, SALTED_GATEWAY, UNFILLED_GATEWAY } from "./names.ts";
import { describeOutcomes } from "./reply-check.ts";
import { formatMedian, formatSpread } from "./spread.ts";

const COLUMNS = ["CPU µs", "× bare proxy", "Requests/s", "× bare proxy", "Added ms", "Memory"];
const PACED_COLUMNS = ["CPU µs/token", "× bare proxy", "Tokens/s each", "Memory"];

export interface Case extends CaseName {
  readonly targets: readonly Figures[];
  readonly proof: ProofPrice;
  /** For streams. */
  readonly obfuscation?: ObfuscationPrice;
  readonly comparisons: readonly Comparison[];
}

export function summaryOf(cases: readonly Case[]): string {
  const note = "Medians over the rounds, with the lowest and highest round in brackets.";
  return [...cases.map(section), note].join("\n\n");
}

function section(measured: Case): string {
  const { workload, targets, proof, obfuscation, comparisons } = measured;
  const [columns, rowOf] = workload === "paced" ? [PACED_COLUMNS, pacedRow] : [COLUMNS, row];
  const warnings = targets
    .filter(({ failures }) => Object.keys(failures).length > 0)
    .map(({ target, failures }) => `${target} failed requests (${describeOutcomes(failures)})`);
  return [
    formatTable([[titleOf(measured), ...columns], ...targets.map(rowOf)]),
    ...(proof.cpuOverSalted ? [proofLine(proof)] : []),
    ...(obfuscation?.cpuOverUnfilled ? [obfuscationLine(obfuscation)] : []),
    ...comparisons.map(comparisonLine),
    ...warnings,
  ].join("\n");
}

function proofLine({ cpuOverSalted, addedLatencyMs }: ProofPrice): string {
  return (
    `The proof (${GATEWAY} against ${SALTED_GATEWAY}): CPU × ${formatSpread(cpuOverSalted)}, ` +
    `added ms ${formatSpread(addedLatencyMs)}`
  );
}

function comparisonLine({ target, peer, cpuOverPeer, requestsOverPeer }: Comparison): string {
  return (
    `${target} against ${peer}: CPU × ${formatSpread(cpuOverPeer)}, ` +
    `requests/s × ${formatSpread(requestsOverPeer)}`
  );
}

function obfuscationLine({ cpuOverUnfilled, bytesOverUnfilled }: ObfuscationPrice): string {
  return (
    `Obfuscation (${SALTED_GATEWAY} against ${UNFILLED_GATEWAY}): ` +
    `CPU × ${formatSpread(cpuOverUnfilled)}, bytes × ${formatMedian(bytesOverUnfilled)}`
  );
}

function row(figures: Figures): string[] {
  return [
    figures.target,
    formatMedian(figures.cpuUsPerRequest),
    formatSpread(figures.cpuOverBareProxy),
    formatMedian(figures.requestsPerSecond),
    formatSpread(figures.requestsOverBareProxy),
    formatMedian(figures.addedLatencyMs),
    memoryOf(figures),
  ];
}

function pacedRow(figures: Figures): string[] {
  return [
    figures.target,
    formatMedian(figures.cpuUsPerToken ?? null),
    formatSpread(figures.cpuOverBareProxy),
    formatMedian(figures.tokensPerSecond ?? null),
    memoryOf(figures),
  ];
}

function memoryOf({ residentBytes }: Figures): string {
  return residentBytes ? formatBytes(residentBytes.median) : "-";
}
