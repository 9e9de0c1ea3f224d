import { formatNumber, plural } from "../../proto/report/numbers.ts";
import { printable } from "../../proto/report/printable.ts";
import { formatTable } from "../../proto/report/table.ts";
import { makeOutputFolder, publish } from "../report/output.ts";
import { chooseBatch } from "./choice.ts";
import type { RatesFlags } from "./settings.ts";
import { type BatchRates, sweepBatchSizes } from "./sweep.ts";

/** `kvfence bench rates`. */
export async function runRatesBench(flags: RatesFlags): Promise<void> {
  const { model, rounds, minStreamTps, out } = flags;
  if (out !== undefined) makeOutputFolder(out);

  const sweep = await sweepBatchSizes(flags);
  const { batch, warning } = chooseBatch(sweep, minStreamTps);
  const { batchSize, prefillTps, decodeTps, streamTps } = batch;
  const result = {
    model,
    rounds,
    minStreamTps,
    batchSize,
    worker: { prefillTps, decodeTps, streamTps },
    batches: sweep.batches,
    warnings: [sweep.stop, warning].filter((text) => text !== undefined),
  };

  const text = [headingOf(flags, batch), tableOf(sweep.batches, batch), ...result.warnings];
  publish("rates", result, printable(text.join("\n\n")), flags);
}

function headingOf({ model, rounds }: RatesFlags, chosen: BatchRates): string {
  const lengths = `${formatNumber(chosen.promptTokens)} tokens in, ${formatNumber(chosen.outputTokens)} out`;
  return `${model}: ${lengths}. Tokens a second, as medians of ${plural(rounds, "round")}.`;
}

function tableOf(batches: readonly BatchRates[], chosen: BatchRates): string {
  return formatTable([
    ["Batch size", "Prefill", "Decode", "Decode for one request"],
    ...batches.map((batch) => [
      batch === chosen ? `${batch.batchSize} (chosen)` : String(batch.batchSize),
      ...[batch.prefillTps, batch.decodeTps, batch.streamTps].map(formatNumber),
    ]),
  ]);
}
