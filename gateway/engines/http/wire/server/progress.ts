import type { Signal } from "../../../../core/cancellation.ts";
import type { Adapter } from "../generation/adapter.ts";

/** vLLM counts a prompt only at its first token, but its cache fills with each chunk. */
const PROGRESS_SERIES =
  /^(?:vllm|sglang):(?:(?:generation|prompt|realtime)_tokens_total|kv_cache_usage_perc)\b.*/gm;
const RANK_LABEL = /[{,](?:engine|dp_rank)="(\d+)"/;
const SLOT_COUNTERS = /"(?:id_task|n_decoded|n_prompt_tokens_processed)":\s*\d+/g;

/** The engine's counters of work done, as text. Undefined if it has none, or does not answer. */
export async function readProgress(
  adapter: Adapter,
  timeoutMs: number,
  signal: Signal,
): Promise<string | undefined> {
  const { client, dialect } = adapter;
  const path = dialect.hasSlots ? adapter.describing("/slots") : "/metrics";
  const reply = await client.read({ path, timeoutMs }, signal).catch(() => "");
  const counters = reply.match(dialect.hasSlots ? SLOT_COUNTERS : PROGRESS_SERIES) ?? [];
  // One rank may hang while the others work.
  const ofThisRank = counters.filter(
    (line) => client.rank === undefined || Number(RANK_LABEL.exec(line)?.[1]) === client.rank,
  );
  return ofThisRank.join() || undefined;
}
