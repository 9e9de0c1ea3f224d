import { Counter, type Registry } from "prom-client";
import type { Config } from "../../proto/config/config.ts";
import type { GatewayError } from "../core/errors.ts";
import type { Keyring } from "../identity/keyring.ts";
import { ANY } from "../identity/roster.ts";
import type { RequestRecord } from "./request-record.ts";

/** Each has 12 series. */
export const MAX_TENANTS = 1000;
export const OTHER_TENANTS = "(others)";

/** A reload replaces both. */
export interface TenantSource {
  readonly keyring: Pick<Keyring, "roster">;
  readonly config: Pick<Config, "limits" | "usage">;
}

/** On one thread, since its start. Sum them over a gateway's threads. */
export class TenantFigures {
  ok = 0;
  clientClosed = 0;
  limited = 0;
  refused = 0;
  failed = 0;
  /** Requests that got a first token, in any scope but `request`. */
  answersWithReuse = 0;
  /** Those in the scope `request`, which reuses no private text. */
  answersWithoutReuse = 0;
  firstTokenSeconds = 0;
  hitTokens = 0;
  missTokens = 0;
  /** Of prompts that were padded or cut short, or whose engine reports no hits. */
  unknownTokens = 0;
  outputTokens = 0;
}

type Figure = keyof TenantFigures;
type Series = readonly [figure: Figure, labels?: Record<string, string>];

const COUNTERS: Record<string, readonly [help: string, ...series: Series[]]> = {
  requests: [
    "A tenant's requests.",
    ["ok", { outcome: "ok" }],
    ["clientClosed", { outcome: "client_closed" }],
    ["limited", { outcome: "limited" }],
    ["refused", { outcome: "refused" }],
    ["failed", { outcome: "failed" }],
  ],
  answers: [
    "Those that got a first token, by whether their scope reuses private text.",
    ["answersWithReuse", { reuse: "on" }],
    ["answersWithoutReuse", { reuse: "off" }],
  ],
  first_token_seconds: ["Their waits for it, summed.", ["firstTokenSeconds"]],
  prompt_tokens: [
    "The prompt tokens that a tenant was billed.",
    ["hitTokens", { cache: "hit" }],
    ["missTokens", { cache: "miss" }],
    ["unknownTokens", { cache: "unknown" }],
  ],
  output_tokens: ["The output tokens that a tenant was billed.", ["outputTokens"]],
};

/** Operators hand these on to tenants, so they say no more than a bill does. */
export class TenantMetrics {
  readonly #sourceOf: () => TenantSource;
  #keyring: TenantSource["keyring"] | undefined;
  #figures = new Map<string, TenantFigures>();

  constructor(registry: Registry, sourceOf: () => TenantSource) {
    this.#sourceOf = sourceOf;
    for (const [name, [help, ...series]] of Object.entries(COUNTERS)) {
      const counter: Counter = new Counter({
        name: `kvfence_tenant_${name}_total`,
        help,
        labelNames: ["tenant", ...Object.keys(series[0]?.[1] ?? {})],
        registers: [registry],
        collect: () => this.#fill(counter, series),
      });
    }
  }

  /** By tenant. One that a reload removes takes its figures with it. */
  get figures(): ReadonlyMap<string, TenantFigures> {
    const source = this.#sourceOf();
    if (source.keyring !== this.#keyring) {
      const names = [...configuredTenants(source), OTHER_TENANTS];
      const earlier = this.#figures;
      this.#figures = new Map(
        names.map((name) => [name, earlier.get(name) ?? new TenantFigures()]),
      );
      this.#keyring = source.keyring;
    }
    return this.#figures;
  }

  count({ caller, failure, firstOutputMs, job, meter }: RequestRecord): void {
    const { figures } = this;
    const own = caller && (figures.get(caller.identity.tenant) ?? figures.get(OTHER_TENANTS));
    if (own === undefined) return;
    own[outcomeOf(failure)]++;
    if (firstOutputMs !== undefined) {
      own[job?.resolved.scope === "request" ? "answersWithoutReuse" : "answersWithReuse"]++;
      own.firstTokenSeconds += firstOutputMs / 1000;
    }
    if (!meter?.attempts) return;

    const { prompt, cached, output, isEstimate } = meter.billedTokens;
    own.outputTokens += output;
    const isPadded = caller?.policy.padding !== undefined;
    if (isPadded || isEstimate || meter.usage?.cachedTokens === undefined) {
      own.unknownTokens += prompt;
      return;
    }
    const hits = Math.min(cached, prompt);
    own.hitTokens += hits;
    own.missTokens += prompt - hits;
  }

  #fill(counter: Counter, series: readonly Series[]): void {
    counter.reset();
    for (const [tenant, figures] of this.figures) {
      for (const [figure, labels] of series) counter.inc({ tenant, ...labels }, figures[figure]);
    }
  }
}

/** In the config's order, so that every thread and gateway picks the same ones. */
function configuredTenants({ keyring, config }: TenantSource): Set<string> {
  const tenants = new Set<string>();
  const add = (tenant: string): void => {
    if (tenant !== ANY && tenants.size < MAX_TENANTS) tenants.add(tenant);
  };
  for (const tenant of Object.keys(config.limits.tenantRates)) add(tenant);
  for (const { tenant } of config.usage.budgets) add(tenant);
  for (const { identity } of keyring.roster) add(identity.tenant);
  return tenants;
}

function outcomeOf(failure: GatewayError | undefined): Figure {
  if (failure === undefined) return "ok";
  if (failure.code === "client_closed") return "clientClosed";
  if (failure.status === 402 || failure.status === 429) return "limited";
  return failure.status < 500 ? "refused" : "failed";
}
