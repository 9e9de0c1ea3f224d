import { formatBytes } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import {
  type Figures,
  GATEWAY,
  type ObfuscationPrice,
  type ProofPrice,
  SALTED_GATEWAY,
  UNFILLED_GATEWAY,
} from "./figures.ts";
import { describeOutcomes } from "./reply-check.ts";
import { formatMedian, formatSpread } from "./spread.ts";

const COLUMNS = ["CPU µs", "× bare proxy", "Requests/s", "× bare proxy", "Added ms", "Memory"];

export interface Case {
  readonly sizeKb: number;
  readonly mode: string;
  readonly targets: readonly Figures[];
  readonly proof: ProofPrice;
  /** For streams. */
  readonly obfuscation?: ObfuscationPrice;
}

export function summaryOf(cases: readonly Case[]): string {
  const note = "Medians over the rounds, with the lowest and highest round in brackets.";
  return [...cases.map(section), note].join("\n\n");
}

function section({ sizeKb, mode, targets, proof, obfuscation }: Case): string {
  const table = formatTable([[`${sizeKb} KB, ${mode}`, ...COLUMNS], ...targets.map(row)]);
  const warnings = targets
    .filter(({ failures }) => Object.keys(failures).length > 0)
    .map(({ target, failures }) => `${target} failed requests (${describeOutcomes(failures)})`);
  const price =
    `The proof (${GATEWAY} against ${SALTED_GATEWAY}): CPU × ${formatSpread(proof.cpuOverSalted)}, ` +
    `added ms ${formatSpread(proof.addedLatencyMs)}`;
  const fillerPrices = obfuscation ? [obfuscationLine(obfuscation)] : [];
  return [table, price, ...fillerPrices, ...warnings].join("\n");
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
    figures.residentBytes ? formatBytes(figures.residentBytes.median) : "-",
  ];
}
