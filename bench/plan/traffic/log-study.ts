import { MAX_FLOORS } from "../../../kvcache/floors.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import { plural } from "../../../proto/report/numbers.ts";
import { type Design, designsNamed } from "../../design.ts";
import type { Log } from "../logs/log.ts";
import { BudgetReplay, inBlocks } from "./budget-replay.ts";
import { LogHits } from "./log-hits.ts";
import { type Access, type LogSample, sampleLog, type Totals } from "./log-sample.ts";
import { type Caches, type Hits, NO_HITS } from "./traffic.ts";

export interface CacheOptions {
  readonly capacityBlocks?: number;
  readonly replicas?: number;
  readonly idleTtlSeconds?: number;
  readonly budgets?: boolean;
}

export type CacheModel = Pick<LogHits, "inLru" | "inKeptShare">;

const CURVE_FRACTIONS = [0.25, 0.5, 1];
const SWEEP_POINTS = 5;

/** What a log says about caches. It answers without reading the log again. */
export class LogStudy {
  readonly log: Log;
  readonly sample: LogSample;
  readonly designs: readonly Design[];
  readonly #options: CacheOptions;
  readonly #models = new Map<readonly Access[], LogHits>();
  readonly #replays: BudgetReplay[] = [];

  /** `hostTokens` is what each replica's cache in host memory holds, if it has one. */
  static async of(log: Log, options: CacheOptions, hostTokens = 0): Promise<LogStudy> {
    const study = new LogStudy(log, await sampleLog(log, designsNamed(log.designs)), options);
    if (options.budgets) await study.#replayBudgets(hostTokens);
    return study;
  }

  constructor(log: Log, sample: LogSample, options: CacheOptions) {
    this.log = log;
    this.sample = sample;
    this.designs = designsNamed(log.designs);
    this.#options = options;
  }

  get givenCaches(): Caches | undefined {
    const { replicas, capacityBlocks } = this.#options;
    if ((replicas ?? capacityBlocks) === undefined) return undefined;
    return {
      count: replicas ?? 1,
      capacityTokens: (capacityBlocks ?? Number.POSITIVE_INFINITY) * this.log.blockTokens,
    };
  }

  modelOf(design: Design): CacheModel {
    if (!this.#options.budgets) return this.#lruModelOf(design);
    // Budgets are not a stack algorithm, so only the sizes that were replayed are known.
    const largestThatFits = ({ capacityTokens, hostTokens = capacityTokens }: Caches): Hits =>
      this.#replays.findLast(
        (replay) => replay.design === design && replay.capacityTokens <= hostTokens,
      )?.hits ?? NO_HITS;
    return { inLru: largestThatFits, inKeptShare: largestThatFits };
  }

  /** Each tenant alone on its replicas, with one cache for all of its users. */
  tenantModels(design: Design): Map<Totals, CacheModel> {
    const byTenant = new Map(this.sample.tenants.map((tenant) => [tenant, [] as Access[]]));
    for (const access of this.sample.accessesUnder(design)) {
      const { tenant } = access.arrival;
      if (tenant) byTenant.get(tenant)?.push(access);
    }
    return new Map([...byTenant].map(([tenant, own]) => [tenant, this.#hitsOf(own, tenant)]));
  }

  /** The same sizes for every design, so that their curves can be compared. */
  curveCapacities(): number[] {
    const { capacityBlocks, replicas: count = 1 } = this.#options;
    const { blockTokens } = this.log;
    if (capacityBlocks !== undefined) {
      return CURVE_FRACTIONS.map((part) => Math.floor(part * capacityBlocks) * blockTokens).filter(
        Boolean,
      );
    }
    const unlimited = { count, capacityTokens: Number.POSITIVE_INFINITY };
    const held = this.designs.map((design) => this.#lruModelOf(design).inLru(unlimited).heldTokens);
    const fullBlocks = Math.max(1, Math.ceil(Math.max(...held) / count / blockTokens));
    return [...sweepBelow(fullBlocks), fullBlocks].map((blocks) => blocks * blockTokens);
  }

  #lruModelOf(design: Design): LogHits {
    const accesses = this.sample.accessesUnder(design);
    const model = this.#models.get(accesses) ?? this.#hitsOf(accesses, this.sample.totals);
    this.#models.set(accesses, model);
    return model;
  }

  #hitsOf(accesses: readonly Access[], totals: Totals): LogHits {
    const { idleTtlSeconds } = this.#options;
    const { rate: sampleRate, pins } = this.sample;
    const durationMs = 1000 * this.log.durationSeconds;
    return new LogHits(accesses, totals, { sampleRate, pins, durationMs, idleTtlSeconds });
  }

  async #replayBudgets(hostTokens: number): Promise<void> {
    const { replicas = 1, idleTtlSeconds = Number.POSITIVE_INFINITY } = this.#options;
    const tenants = new Set<string>();
    await this.log.read("Counting tenants", ({ identity }) => {
      if (tenants.size <= MAX_FLOORS) tenants.add(identity.tenant);
    });
    const settings = {
      count: replicas,
      blockTokens: this.log.blockTokens,
      idleTtlMs: 1000 * idleTtlSeconds,
      tenants: [...tenants],
    };
    const wholeHostTokens = hostTokens - (hostTokens % settings.blockTokens);
    const capacities = [...this.curveCapacities(), wholeHostTokens]
      .filter((tokens) => tokens > 0)
      .sort((left, right) => left - right);
    for (const design of this.designs.filter(({ scope }) => scope !== "request")) {
      for (const capacityTokens of capacities) {
        this.#replays.push(new BudgetReplay(design, { ...settings, capacityTokens }));
      }
    }
    await this.log.read(`Replaying ${plural(this.#replays.length, "cache")}`, (request) => {
      const blocked = inBlocks(request, this.log.blockTokens);
      for (const replay of this.#replays) replay.add(blocked);
    });
  }
}

export function checkCacheOptions({ budgets, capacityBlocks }: CacheOptions): void {
  if (budgets && capacityBlocks === undefined)
    throw new InputError("--budgets needs --capacity-blocks");
}

/** The last few of 1, 3, 10, 30… that are below `limit`. */
function sweepBelow(limit: number): number[] {
  const steps = Array.from(
    { length: 24 },
    (_, step) => (step % 2 === 0 ? 1 : 3) * 10 ** Math.floor(step / 2),
  );
  return steps.filter((blocks) => blocks < limit).slice(-SWEEP_POINTS);
}
