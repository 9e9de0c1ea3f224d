import { Counter, Gauge, Registry } from "prom-client";
import type { Decision } from "./decision-log.ts";
import type { Fleet } from "./fleet/fleet.ts";
import type { Replica } from "./fleet/replica.ts";

/** Prometheus metrics. Every label comes from the config or a fixed list, never from a caller. */
export class Metrics {
  readonly #fleet: Fleet;
  readonly #registry = new Registry();
  readonly #requests = this.#counter("requests_total", "Requests, by ok or error code.", "outcome");
  readonly #tokens = this.#counter("tokens_total", "Tokens of completed requests.", "kind");
  readonly #padding = this.#counter(
    "padding_total",
    "Padded requests, by what befell them.",
    "outcome",
  );
  readonly #ready = this.#gauge("replica_ready", "1 if the replica can take traffic.");
  readonly #warmups = this.#gauge("warmup_tokens", "Tokens computed to warm public prompts.");
  readonly #cacheBytes = this.#gauge("worker_cache_bytes", "The KV in a worker's cache.");
  readonly #blocks = this.#gauge("worker_blocks", "A worker's cache blocks.", "state");
  readonly #queue = this.#gauge("worker_requests", "A worker's requests.", "state");
  readonly #memory = this.#gauge("worker_resident_bytes", "A worker's resident memory.");

  constructor(fleet: Fleet) {
    this.#fleet = fleet;
  }

  get contentType(): string {
    return this.#registry.contentType;
  }

  countRequest({ model = "", failure, tally }: Decision): void {
    this.#requests.inc({ model, outcome: failure?.code ?? "ok" });
    const usage = tally?.usage;
    if (usage === undefined) return;
    this.#tokens.inc({ model, kind: "prompt" }, usage.promptTokens);
    this.#tokens.inc({ model, kind: "cached" }, usage.cachedTokens ?? 0);
    this.#tokens.inc({ model, kind: "output" }, usage.outputTokens);
  }

  countPadding(model: string, outcome: "on_time" | "overrun" | "missed_beat" | "no_reuse"): void {
    this.#padding.inc({ model, outcome });
  }

  async render(): Promise<string> {
    const readings = [...this.#fleet.models].flatMap(([name, model]) =>
      model.engine.replicas.map((replica) => this.#read(name, replica)),
    );
    await Promise.all(readings);
    return this.#registry.metrics();
  }

  async #read(model: string, replica: Replica): Promise<void> {
    const labels = { model, replica: replica.name };
    const stats = await replica.stats?.();
    this.#ready.set(labels, replica.isReady ? 1 : 0);
    this.#warmups.set(labels, replica.warmupTokens);
    if (stats === undefined) return;
    this.#cacheBytes.set(labels, stats.cacheBytes);
    for (const state of ["free", "idle", "pinned", "public"] as const) {
      this.#blocks.set({ ...labels, state }, stats[`${state}Blocks`]);
    }
    for (const state of ["running", "waiting"] as const) {
      this.#queue.set({ ...labels, state }, stats[`${state}Requests`]);
    }
    this.#memory.set(labels, stats.residentBytes);
  }

  #counter(name: string, help: string, ...labels: string[]): Counter {
    const labelNames = ["model", ...labels];
    return new Counter({ name: `kvfence_${name}`, help, labelNames, registers: [this.#registry] });
  }

  #gauge(name: string, help: string, ...labels: string[]): Gauge {
    const labelNames = ["model", "replica", ...labels];
    return new Gauge({ name: `kvfence_${name}`, help, labelNames, registers: [this.#registry] });
  }
}
