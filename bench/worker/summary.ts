import { plural } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { type Measured, type Rates, SHORT_PROMPT_TOKENS } from "./measure.ts";

type Row = [label: string, rateOf: (rates: Rates) => number | undefined];

export function summaryOf(measured: Measured): string {
  const { promptTokens, worker, transformers, llamaCpp } = measured;
  const others = Object.entries({ "llama.cpp": llamaCpp, transformers }).flatMap(([name, rates]) =>
    rates ? [{ name, rates }] : [],
  );
  const rows: Row[] = [
    [`Prefill of ${promptTokens}`, (rates) => rates.prefillTps],
    [`Decode after ${promptTokens}`, (rates) => rates.decodeTps],
    [`Decode after ${SHORT_PROMPT_TOKENS}`, (rates) => rates.shortDecodeTps],
    ...Object.keys(worker.streamsTps).map(Number).map(streamsRow),
  ];
  const cells = rows.map(([label, rateOf]) => {
    const ours = rateOf(worker) ?? 0;
    const comparisons = others.flatMap(({ rates }) => {
      const theirs = rateOf(rates);
      return theirs ? [theirs.toFixed(1), (ours / theirs).toFixed(2)] : ["", ""];
    });
    return [label, ours.toFixed(1), ...comparisons];
  });
  const header = ["Tokens a second", "kvfence", ...others.flatMap(({ name }) => [name, "ratio"])];
  return [
    `First token: ${measured.missFirstTokenMs.toFixed(0)} ms on a miss, ` +
      `${measured.hitFirstTokenMs.toFixed(0)} ms on a hit of ${measured.cachedTokens} of ` +
      `${promptTokens} tokens: ${measured.hitSpeedup.toFixed(1)} times sooner.`,
    formatTable([header, ...cells]),
    others.map(({ rates }) => rates.version).join("; ") ||
      "Add --gguf to compare with llama.cpp in the same run, or --python for transformers.",
  ].join("\n\n");
}

function streamsRow(count: number): Row {
  return [`Output of ${plural(count, "stream")}`, (rates) => rates.streamsTps[count]];
}
