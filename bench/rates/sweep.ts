import { messageOf } from "../../proto/input/input-error.ts";
import { median } from "../stats/quantile.ts";
import { type BatchReply, decodeTpsOf, prefillTpsOf } from "./arithmetic.ts";
import { RatesClient } from "./client.ts";
import type { RatesFlags } from "./settings.ts";

/** Medians of the rounds at one batch size. */
export interface BatchRates {
  readonly batchSize: number;
  /** Of all the running requests together, as is `decodeTps`. */
  readonly prefillTps: number;
  readonly decodeTps: number;
  /** One request's output. */
  readonly streamTps: number;
  /** Of one request, as the engine counted them. */
  readonly promptTokens: number;
  readonly cachedTokens: number;
  readonly outputTokens: number;
}

export interface Sweep {
  readonly batches: readonly [BatchRates, ...BatchRates[]];
  /** Why the larger batch sizes are missing, if they are. */
  readonly stop?: string;
}

/** Measures each batch size in turn, until one fails or the time is up. */
export async function sweepBatchSizes(flags: RatesFlags): Promise<Sweep> {
  const deadline = AbortSignal.timeout(1000 * flags.maxSeconds);
  const client = new RatesClient(flags, deadline);
  const batches: BatchRates[] = [];
  let failure: unknown;
  try {
    console.error("Warming up.");
    await client.prepare(flags.promptTokens, flags.outputTokens);
    for (const size of flags.batchSize) batches.push(await measureBatch(client, size, flags));
  } catch (error) {
    const outOfTime = `the time ran out after ${flags.maxSeconds} s; raise --max-seconds`;
    failure = deadline.aborted ? new Error(outOfTime) : error;
  } finally {
    await client.close();
  }

  const [first, ...others] = batches;
  if (first === undefined) throw failure;
  const missing = flags.batchSize[batches.length];
  if (missing === undefined) return { batches: [first, ...others] };
  const stop = `Stopped at a batch of ${missing}: ${messageOf(failure)}.`;
  return { batches: [first, ...others], stop };
}

async function measureBatch(
  client: RatesClient,
  batchSize: number,
  { rounds, outputTokens }: RatesFlags,
): Promise<BatchRates> {
  const prefillRates: number[] = [];
  const decodeRates: number[] = [];
  const replies: BatchReply[] = [];
  for (let round = 1; round <= rounds; round++) {
    console.error(`Batch of ${batchSize}: round ${round} of ${rounds}`);
    // Apart, so that neither rate is charged for the other's work.
    prefillRates.push(prefillTpsOf(await client.sendBatch(batchSize, 1)));
    const decoded = await client.sendBatch(batchSize, outputTokens);
    const decodeTps = decodeTpsOf(decoded);
    if (decodeTps !== undefined) decodeRates.push(decodeTps);
    replies.push(...decoded);
  }
  if (decodeRates.length === 0) throw new Error(whyNoDecodeRate(replies, batchSize));

  const decodeTps = median(decodeRates);
  return {
    batchSize,
    prefillTps: median(prefillRates),
    decodeTps,
    streamTps: decodeTps / batchSize,
    promptTokens: median(replies.map((reply) => reply.promptTokens)),
    cachedTokens: median(replies.map((reply) => reply.cachedTokens)),
    outputTokens: median(replies.map((reply) => reply.outputTokens)),
  };
}

function whyNoDecodeRate(replies: readonly BatchReply[], batchSize: number): string {
  const canEachBeTimed = replies.every((reply) => decodeTpsOf([reply]) !== undefined);
  return canEachBeTimed
    ? `the engine did not decode ${batchSize} requests at once; raise its limit, or --output-tokens`
    : "a reply came in too few pieces to time; the engine must stream, and honour ignore_eos";
}
