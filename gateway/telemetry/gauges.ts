import { Counter, Gauge, type Registry } from "prom-client";
import { FAULTS } from "../engines/liveness.ts";
import {
  type KeptTokens,
  PROBE_STATES,
  type Replica,
  type WorkerStats,
} from "../engines/replica.ts";
import type { Fleet } from "../fleet/fleet.ts";
import { PREFIX_STATES, prefixFiguresOf } from "../fleet/prefixes/figures.ts";
import type { Resources } from "../limits/permit.ts";
import type { LeasedState } from "../state/leased-state.ts";
import type { Accounting } from "../usage/accounting.ts";

export interface Observed {
  readonly fleet: Pick<Fleet, "models" | "prefixes">;
  readonly resources: Resources;
  readonly state: Pick<LeasedState, "leased">;
  readonly accounting: Accounting | undefined;
  readonly problems: {
    readonly keysFile: string | undefined;
    readonly keysFileLines: readonly number[];
  };
}

const GAUGES = {
  open_requests: ["Requests in the gateway.", "state"],
  buffered_bytes: ["Bodies and replies held in memory."],
  state_leased: ["1 while purges can be read, and private reuse is on."],
  retractions_in_doubt: ["1 while labelled requests wait for an operator's acknowledgement."],
  keys_file_refused: ["1 while the keys file has a mistake, or cannot be read."],
  keys_file_mistake: ["1 for each of the first lines of the keys file that have one.", "line"],
  usage_waiting_rows: ["Rows of usage that the store has failed to take."],
  usage_lost_requests: ["Requests whose usage was dropped since the start, for lack of room."],
  replicas: ["A model's replicas.", "model", "state"],
  replica_ready: ["1 if the replica can take traffic.", "model", "replica"],
  replica_left_out: [
    "1 while the replica is left out for this fault.",
    "model",
    "replica",
    "fault",
  ],
  replica_probe: ["1 for what the isolation probe has shown.", "model", "replica", "state"],
  warmup_tokens: ["Tokens computed to warm public prompts.", "model", "replica"],
  prefixes: [
    "Registered prefixes, by their worst state on any replica.",
    "model",
    "tenant",
    "state",
  ],
  prefix_tokens: ["The tokens of warm prefixes, over all replicas.", "model", "tenant"],
  prefix_warmup_tokens: ["Tokens computed to warm prefixes.", "model", "tenant"],
  prefix_missed_tokens: [
    "Tokens of prefixes that were computed, but reported as cached.",
    "model",
    "replica",
  ],
  plugin_in_use: ["1 while the plugin fences a replica.", "model", "replica"],
  plugin_tokens: ["The plugin's kept share, and what fills it.", "model", "replica", "kind"],
  worker_cache_bytes: ["The KV in a worker's cache.", "model", "replica"],
  worker_blocks: ["A worker's cache blocks.", "model", "replica", "state"],
  worker_requests: ["A worker's requests.", "model", "replica", "state"],
  worker_resident_bytes: ["A worker's resident memory.", "model", "replica"],
} as const;

/** The metrics that are read at each scrape. A replica that has left takes its series with it. */
export class Gauges {
  readonly #observed: Observed;
  readonly #gauges = new Map<string, Gauge>();
  /** The worker does the counting, so this too is set afresh at each scrape. */
  readonly #overruns: Counter;
  readonly #prefills: Counter;
  readonly #picks: Counter;

  constructor(registry: Registry, observed: Observed) {
    this.#observed = observed;
    this.#overruns = new Counter({
      name: "kvfence_lane_overruns_total",
      help: "Slots that a lane's work did not fit, and events that were late for its schedule.",
      labelNames: ["model", "replica", "lane"],
      registers: [registry],
    });
    this.#picks = new Counter({
      name: "kvfence_picks_total",
      help: "Requests for an endpoint picker, by what came of asking it.",
      labelNames: ["model", "outcome"],
      registers: [registry],
    });
    this.#prefills = new Counter({
      name: "kvfence_prefills_total",
      help: "Requests that a prefiller was chosen for, by what came of that.",
      labelNames: ["model", "replica", "outcome"],
      registers: [registry],
    });
    for (const [name, [help, ...labelNames]] of Object.entries(GAUGES)) {
      const settings = { help, labelNames, registers: [registry] };
      this.#gauges.set(name, new Gauge<string>({ name: `kvfence_${name}`, ...settings }));
    }
  }

  async read(): Promise<void> {
    const { fleet, resources, state, accounting, problems } = this.#observed;
    const readings = await Promise.all(
      [...fleet.models].flatMap(([model, { members }]) =>
        members.replicas.map(async (replica) => ({
          model,
          replica,
          stats: await replica.stats?.(),
        })),
      ),
    );
    for (const gauge of this.#gauges.values()) gauge.reset();
    this.#overruns.reset();
    this.#prefills.reset();
    this.#picks.reset();

    this.#set("open_requests", { state: "running" }, resources.places.runningCount);
    const { queuedCount, asideCount } = resources.places;
    this.#set("open_requests", { state: "queued" }, queuedCount + asideCount);
    this.#set("buffered_bytes", {}, resources.bytes.totalBytes);
    this.#set("state_leased", {}, state.leased ? 1 : 0);
    this.#set("retractions_in_doubt", {}, state.leased?.isInDoubt ? 1 : 0);
    this.#set("keys_file_refused", {}, problems.keysFile ? 1 : 0);
    for (const line of problems.keysFileLines)
      this.#set("keys_file_mistake", { line: String(line) }, 1);
    const ledger = accounting?.ledger;
    this.#set("usage_waiting_rows", {}, ledger?.isFailing ? ledger.unsentRows : 0);
    this.#set("usage_lost_requests", {}, ledger?.lostRequests ?? 0);
    for (const [model, { members, picker }] of fleet.models) {
      for (const [outcome, count] of Object.entries(picker?.counts ?? {}))
        this.#picks.inc({ model, outcome }, count);
      const readyCount = members.replicas.filter(({ isReady }) => isReady).length;
      this.#set("replicas", { model, state: "ready" }, readyCount);
      this.#set("replicas", { model, state: "not_ready" }, members.loads.length - readyCount);
      for (const { name: replica, laneOverruns, prefills } of members.loads) {
        for (const [outcome, count] of prefills)
          this.#prefills.inc({ model, replica, outcome }, count);
        for (const [lane, count] of laneOverruns)
          this.#overruns.inc({ model, replica, lane }, count);
      }
    }
    for (const { model, replica, stats } of readings) this.#setReplica(model, replica, stats);
    this.#setPrefixes();
  }

  #setPrefixes(): void {
    for (const { model, tenant, ...figures } of prefixFiguresOf(this.#observed.fleet.prefixes)) {
      for (const state of PREFIX_STATES)
        this.#set("prefixes", { model, tenant, state }, figures.counts[state]);
      this.#set("prefix_tokens", { model, tenant }, figures.heldTokens);
      this.#set("prefix_warmup_tokens", { model, tenant }, figures.warmupTokens);
    }
  }

  #setReplica(model: string, replica: Replica, stats: WorkerStats | undefined): void {
    const labels = { model, replica: replica.name };
    const { warmupTokens, missedPrefixTokens, pluginUse } = replica.standing;
    this.#set("replica_ready", labels, replica.isReady ? 1 : 0);
    this.#set("warmup_tokens", labels, warmupTokens);
    if (missedPrefixTokens) this.#set("prefix_missed_tokens", labels, missedPrefixTokens);
    for (const fault of FAULTS) {
      this.#set(
        "replica_left_out",
        { ...labels, fault },
        replica.liveness?.fault === fault ? 1 : 0,
      );
    }
    for (const state of PROBE_STATES) {
      this.#set("replica_probe", { ...labels, state }, replica.probeState === state ? 1 : 0);
    }
    if (pluginUse !== undefined) this.#setPlugin(labels, pluginUse.status);
    if (stats === undefined) return;
    this.#set("worker_cache_bytes", labels, stats.cacheBytes);
    this.#set("worker_resident_bytes", labels, stats.residentBytes);
    for (const [lane, count] of stats.overrunsByLane)
      this.#overruns.inc({ ...labels, lane }, count);
    for (const state of ["free", "idle", "pinned", "public", "prefix"] as const) {
      this.#set("worker_blocks", { ...labels, state }, stats[`${state}Blocks`]);
    }
    for (const state of ["running", "waiting"] as const) {
      this.#set("worker_requests", { ...labels, state }, stats[`${state}Requests`]);
    }
  }

  #setPlugin(labels: Record<string, string>, status: KeptTokens | undefined): void {
    this.#set("plugin_in_use", labels, status === undefined ? 0 : 1);
    if (status === undefined) return;
    for (const kind of ["kept", "public", "used"] as const) {
      this.#set("plugin_tokens", { ...labels, kind }, status[`${kind}Tokens`]);
    }
    this.#set("plugin_tokens", { ...labels, kind: "prefix" }, status.prefixTokens ?? 0);
  }

  #set(name: keyof typeof GAUGES, labels: Record<string, string>, value: number): void {
    this.#gauges.get(name)?.set(labels, value);
  }
}
