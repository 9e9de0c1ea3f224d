import type { AuditClient } from "./client.ts";
import { bestSignal } from "./experiments/content.ts";
import { mostTellingLoad } from "./experiments/load-search.ts";
import { comparisonsOf } from "./plan.ts";
import type { Comparison } from "./samples.ts";

/**
 * The planned comparisons, with what has to be tried out on the server first. None of those tries
 * is judged, and what an earlier run chose is kept, so that all judged trials are made alike.
 */
export async function tunedComparisons(
  client: AuditClient,
  earlier: readonly Comparison[] = [],
  onSearch?: (boundary: string) => void,
): Promise<Comparison[]> {
  const comparisons = comparisonsOf(client.settings);
  for (const [index, comparison] of comparisons.entries()) {
    const probe = client.settings.probes.find(({ name }) => name === comparison.boundary);
    const { load, signal } = earlier[index] ?? {};
    if (probe && comparison.kind === "loaded") {
      if (load === undefined) onSearch?.(probe.name);
      comparison.load = load ?? (await mostTellingLoad(client, probe));
    }
    if (probe && comparison.kind === "content")
      comparison.signal = signal ?? (await bestSignal(client, probe));
  }
  return comparisons;
}
