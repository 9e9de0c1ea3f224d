import { formatNumber } from "../../proto/report/numbers.ts";
import type { BatchRates, Sweep } from "./sweep.ts";

export interface Choice {
  readonly batch: BatchRates;
  readonly warning?: string;
}

/** The batch size that decodes most in all, of those that are fast enough for each user. */
export function chooseBatch({ batches, stop }: Sweep, minStreamTps: number): Choice {
  const fastEnough = batches.filter(({ streamTps }) => streamTps >= minStreamTps);
  const [batch] = fastEnough.toSorted((a, b) => b.decodeTps - a.decodeTps);
  if (batch === undefined) {
    const floor = formatNumber(minStreamTps);
    const warning = `No batch size gave a request ${floor} tokens a second, so the smallest is used.`;
    return { batch: batches[0], warning };
  }
  if (batch !== batches.at(-1) || stop !== undefined) return { batch };
  return { batch, warning: "The largest batch was the best. A larger --batch-size may do more." };
}
