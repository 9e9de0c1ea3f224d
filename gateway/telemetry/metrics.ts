import { collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import type { CallVerdict } from "../guards/labels/call-verdict.ts";
import type { PaddingOutcome } from "../padding/paced-reply.ts";
import { degradedIn } from "./degraded.ts";
import { FailureRuns } from "./failure-runs.ts";
import { Gauges, type Observed } from "./gauges.ts";
import { merged, type Snapshot } from "./merged-metrics.ts";
import { PromptMetrics } from "./prompt-metrics.ts";
import type { DispatchRecord, RequestRecord } from "./request-record.ts";
import { Tally } from "./tally.ts";
import { TenantMetrics, type TenantSource } from "./tenant-metrics.ts";

const LATENCY_BUCKETS = [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300];

let processRegistry: Registry | undefined;

/** Prometheus metrics. Every label comes from the config, an issuer or a fixed list, never from a caller. */
export class Metrics {
  readonly #registry = new Registry();
  readonly tenants: TenantMetrics;
  readonly failureRuns = new FailureRuns();
  readonly #gauges: Gauges;
  readonly #fleet: Observed["fleet"];
  readonly #requests = this.#counter("requests", "Requests, by ok or error code.", "model outcome");
  readonly #refusals = this.#counter("refusals", "Errors given before any engine worked.", "code");
  readonly #tokens = this.#counter("tokens", "Tokens that engines reported.", "model kind");
  readonly #promptTokens = this.#counter(
    "prompt_tokens",
    "Prompt tokens, by the partitions that their request could read.",
    "model partition cache",
  );
  readonly prompts = new PromptMetrics((...settings) => this.#counter(...settings));
  readonly #fallbacks = this.#counter(
    "fallbacks",
    "Requests that a fallback took.",
    "model fallback",
  );
  readonly #degraded = this.#counter(
    "degraded",
    "Requests that went to an engine without something that they held.",
    "model kind",
  );
  readonly #padding = this.#counter("padding", "Padded requests, by outcome.", "model outcome");
  readonly #toolCalls = this.#counter("tool_calls", "Checked tool calls.", "model outcome");
  readonly #observedCalls = this.#counter(
    "observed_rejections",
    "Tool calls that passed only because their policy observes.",
    "model rule",
  );
  readonly #unstored = this.#counter(
    "unstored_responses",
    "Records of Responses turns that could not be stored, by error code.",
    "code",
  );
  readonly #canaries = this.#counter("canaries", "Tool calls that held a canary value.", "");
  readonly #limitedSessions = this.#counter(
    "rejection_limits_reached",
    "Sessions that have reached a policy's limit of rejected calls.",
    "",
  );
  readonly #dispatches = this.#counter("mcp_calls", "Tool calls to /mcp.", "server outcome");
  readonly #withdrawnTools = new Gauge({
    name: "kvfence_mcp_tools_withdrawn",
    help: "Tools that differed from the lock file when they were last listed.",
    labelNames: ["server"],
    registers: [this.#registry],
  });
  readonly #reloads = this.#counter("reloads", "Reloads of the config.", "outcome");
  readonly #firstToken = this.#histogram("first_token", "From arrival to the first output.");
  readonly #replicaFirstToken = this.#histogram(
    "replica_first_token",
    "From arrival to the first output, by the replica that gave it.",
    "model replica",
  );
  readonly #duration = this.#histogram("request", "From arrival to the end of a whole answer.");

  constructor(observed: Observed, tenantSourceOf: () => TenantSource) {
    this.tenants = new TenantMetrics(this.#registry, tenantSourceOf);
    this.#gauges = new Gauges(this.#registry, observed);
    this.#fleet = observed.fleet;
    // A series that first appears at 1 shows no increase.
    for (const outcome of ["ok", "failed"]) this.#reloads.inc({ outcome }, 0);
  }

  get contentType(): string {
    return this.#registry.contentType;
  }

  countRequest(record: RequestRecord): void {
    const { model = "", failure, meter, job, guard, firstOutputMs, durationMs = 0 } = record;
    this.#requests.inc({ model, outcome: failure?.code ?? "ok" });
    this.tenants.count(record);
    // A model that is down is shown as such, and must not stay red once it is back.
    if (!(failure && this.#fleet.models.get(model)?.canServe === false))
      this.failureRuns.count(record);
    if (failure && failure.code !== "client_closed" && !meter?.attempts) {
      this.#refusals.inc({ code: failure.code });
    }
    if (firstOutputMs !== undefined) {
      const { replica = "" } = record;
      this.#firstToken.observe({ model }, firstOutputMs / 1000);
      this.#replicaFirstToken.observe({ model, replica }, firstOutputMs / 1000);
      if (!failure) this.#duration.observe({ model }, durationMs / 1000);
      this.prompts.count(record);
      if (record.fallbackFrom) this.#fallbacks.inc({ model: record.fallbackFrom, fallback: model });
    }
    for (const kind of degradedIn(record) ?? []) this.#degraded.inc({ model, kind });
    for (const verdict of guard?.verdicts ?? []) this.countCall(model, verdict);
    if (meter?.usage === undefined) return;

    const { promptTokens, cachedTokens, outputTokens } = meter.usage;
    this.#tokens.inc({ model, kind: "prompt" }, promptTokens);
    this.#tokens.inc({ model, kind: "cached" }, cachedTokens ?? 0);
    this.#tokens.inc({ model, kind: "output" }, outputTokens);
    const partition = partitionOf(
      record.sharing?.publicUse === "shared",
      job?.resolved.scope !== "request",
    );
    const hits = Math.min(cachedTokens ?? 0, promptTokens);
    this.#promptTokens.inc({ model, partition, cache: "hit" }, hits);
    this.#promptTokens.inc({ model, partition, cache: "miss" }, promptTokens - hits);
  }

  countUnstored(code: string): void {
    this.#unstored.inc({ code });
  }

  countCall(model: string, { rule, observed, canary, hasReachedLimit }: CallVerdict): void {
    this.#toolCalls.inc({ model, outcome: rule ?? "admitted" });
    if (observed) this.#observedCalls.inc({ model, rule: observed });
    if (canary) this.#canaries.inc();
    if (hasReachedLimit) this.#limitedSessions.inc();
  }

  countDispatch(record: DispatchRecord): void {
    const { server = "", outcome = "unknown", observed, canary, hasReachedLimit } = record;
    this.#dispatches.inc({ server, outcome });
    if (observed) this.#observedCalls.inc({ model: "", rule: observed });
    if (canary) this.#canaries.inc();
    if (hasReachedLimit) this.#limitedSessions.inc();
  }

  noteWithdrawnTools(server: string, count: number): void {
    this.#withdrawnTools.set({ server }, count);
  }

  countPadding(model: string, outcome: PaddingOutcome): void {
    this.#padding.inc({ model, outcome });
  }

  countReload(outcome: "ok" | "failed"): void {
    this.#reloads.inc({ outcome });
  }

  /** `others` are those of the gateway's other threads. */
  async render(others: readonly Snapshot[] = []): Promise<string> {
    const own = await this.snapshot();
    const whole = others.length > 0 ? merged([own, ...others]) : this.#registry;
    return Registry.merge([whole, processMetrics()]).metrics();
  }

  async snapshot(): Promise<Snapshot> {
    await this.#gauges.read();
    await this.#forgetFormerReplicas();
    return this.#registry.getMetricsAsJSON();
  }

  /** Replicas that are found through DNS come and go without end. */
  async #forgetFormerReplicas(): Promise<void> {
    for (const { labels } of (await this.#replicaFirstToken.get()).values) {
      const [model, replica] = [String(labels.model), String(labels.replica)];
      const replicas = this.#fleet.models.get(model)?.members.replicas ?? [];
      if (replicas.some(({ name }) => name === replica)) continue;
      this.#replicaFirstToken.remove({ model, replica });
    }
  }

  #counter(name: string, help: string, labels: string): Tally {
    return new Tally(`kvfence_${name}_total`, help, labels.match(/\w+/g) ?? [], this.#registry);
  }

  #histogram(name: string, help: string, labels = "model"): Histogram {
    const settings = { help, labelNames: labels.split(" "), registers: [this.#registry] };
    return new Histogram({
      name: `kvfence_${name}_seconds`,
      buckets: LATENCY_BUCKETS,
      ...settings,
    });
  }
}

function partitionOf(readsPublic: boolean, readsPrivate: boolean): string {
  if (readsPublic) return readsPrivate ? "public+private" : "public";
  return readsPrivate ? "private" : "none";
}

/** Their observers cannot be stopped and cost a little, so they start once, at the first scrape. */
function processMetrics(): Registry {
  if (processRegistry === undefined) {
    processRegistry = new Registry();
    collectDefaultMetrics({ register: processRegistry, eventLoopMonitoringPrecision: 50 });
  }
  return processRegistry;
}
