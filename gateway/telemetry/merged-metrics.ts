import { type Aggregator, AggregatorRegistry, type Registry } from "prom-client";

export type Snapshot = Awaited<ReturnType<Registry["getMetricsAsJSON"]>>;

/** Counters and histograms are otherwise summed, and a gauge is otherwise the most that any thread sees. */
const AGGREGATORS: Record<string, Aggregator> = {
  kvfence_reloads_total: "max",
  kvfence_replicas: "first",
  kvfence_prefixes: "first",
  kvfence_state_leased: "min",
  kvfence_replica_ready: "min",
  kvfence_plugin_in_use: "min",
  kvfence_usage_waiting_rows: "sum",
  kvfence_usage_lost_requests: "sum",
  kvfence_warmup_tokens: "sum",
  kvfence_prefix_warmup_tokens: "sum",
  kvfence_prefix_missed_tokens: "sum",
};

/** The metrics of a whole gateway, from those of its threads. The main thread's come first. */
export function merged(snapshots: readonly Snapshot[]): Registry {
  const withAggregator = (metric: Snapshot[number]): object => ({
    ...metric,
    aggregator: AGGREGATORS[metric.name] ?? (String(metric.type) === "gauge" ? "max" : "sum"),
  });
  return AggregatorRegistry.aggregate(snapshots.map((snapshot) => snapshot.map(withAggregator)));
}
