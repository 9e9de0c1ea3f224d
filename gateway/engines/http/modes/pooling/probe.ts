import { randomUUID } from "node:crypto";
import type { Pooling } from "../../../../core/request.ts";
import { lengthOfVector } from "../../../../core/vectors.ts";
import { reasonOf } from "../../wire/client/engine-errors.ts";
import type { Adapter } from "../../wire/generation/adapter.ts";
import { sendPooling } from "../../wire/pooling/call.ts";
import type { Result } from "../base/trust.ts";
import { runProbe, type Sample } from "../probes/cache-probe.ts";

/**
 * An engine may salt a request's first text or its query, and forget the rest. And in a cache of one
 * slot, each input of a batch overwrites the last, so only one that is alone shows the leak.
 */
const POOLING_MECHANISMS = ["soleInput", "firstInput", "laterInput"] as const;
export type PoolingMechanism = (typeof POOLING_MECHANISMS)[number];

/** A rerank always has a query and a document. */
export function mechanismsOf({ entry }: Adapter): readonly PoolingMechanism[] {
  return POOLING_MECHANISMS.filter((each) => each !== "soleInput" || entry.task !== "rerank");
}

const SHORT_TEXT = "a";
/** Leaves room for words that take several tokens. */
const WORDS_PER_CONTEXT_TOKEN = 0.6;

interface Target {
  readonly adapter: Adapter;
  readonly contextTokens: number | undefined;
  readonly hasLeaked: boolean;
}

/** A request of the gateway's own, with `text` in that place. */
export function poolingOf({ entry }: Adapter, text: string, place: PoolingMechanism): Pooling {
  if (place === "soleInput") return { task: "embeddings", inputs: [text], encoding: "float" };
  const [first, later] = place === "firstInput" ? [text, SHORT_TEXT] : [SHORT_TEXT, text];
  if (entry.task === "rerank") return { task: "rerank", query: first, inputs: [later] };
  return { task: "embeddings", inputs: [first, later], encoding: "float" };
}

/** How many numbers its vectors have, if it gives one. That sizes a reply before any work is done. */
export async function readVectorLength(
  adapter: Adapter,
  signal: AbortSignal,
): Promise<number | undefined> {
  const { task, probeTimeoutMs: timeoutMs } = adapter.entry;
  if (task !== "embeddings") return undefined;
  const pooling = poolingOf(adapter, SHORT_TEXT, "soleInput");
  const call = { pooling, salt: randomUUID(), timeoutMs };
  const finish = await sendPooling(adapter, call, signal).catch(() => undefined);
  const vector = finish?.results?.[0]?.value;
  return typeof vector === "string" ? lengthOfVector(vector) : undefined;
}

/** Never rejects, unless `signal` aborts. */
export async function probePooling(
  { adapter, contextTokens = Number.POSITIVE_INFINITY, hasLeaked }: Target,
  mechanism: PoolingMechanism,
  signal: AbortSignal,
): Promise<Result> {
  const send = async (salt: string, text: string): Promise<Sample> => {
    const call = {
      pooling: poolingOf(adapter, text, mechanism),
      salt,
      timeoutMs: adapter.entry.probeTimeoutMs,
    };
    const startedMs = performance.now();
    const { usage } = await sendPooling(adapter, call, signal);
    return { ...usage, elapsedMs: performance.now() - startedMs };
  };
  const mostWords = Math.floor(WORDS_PER_CONTEXT_TOKEN * contextTokens);
  const lengthsInWords = [
    ...new Set(adapter.dialect.probeWords.map((count) => Math.min(count, mostWords))),
  ];
  try {
    return await runProbe(send, { lengthsInWords, hasLeaked });
  } catch (error) {
    signal.throwIfAborted();
    return { outcome: "failed", reason: reasonOf(error) };
  }
}
