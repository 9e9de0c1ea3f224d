import { unlessAborted, withDeadline } from "../../core/deadline.ts";
import { type ErrorCode, GatewayError } from "../../core/errors.ts";
import type { Holding } from "../../engines/prefix-holder.ts";
import { notReady } from "../../engines/replica.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import type { PrefixBook, PrefixChange } from "../../isolation/prefixes/prefix-book.ts";
import type { Model } from "../model.ts";
import type { WorkBoard } from "../queues/work-board.ts";
import type { ReplicaLoad } from "../replica-load.ts";
import { ReplicaPrefixes } from "./replica-prefixes.ts";
import type { Site } from "./site.ts";

const CHECK_INTERVAL_MS = 1000;
/** How long a prefix that was admitted is held for, if it does not enter the book. */
const ADMISSION_MS = 60_000;
const RELEASE_WAIT_MS = 5000;

export interface PrefixState {
  /** The fewest that a reader will hit on a replica where it is warm. */
  readonly sharedTokens: number;
  readonly warmReplicas: number;
  /** Those that may serve it. */
  readonly replicas: number;
  /** Why some replica could not hold it. */
  readonly problem?: ErrorCode;
}

export interface KeeperContext
  extends Pick<Site, "secret" | "limits" | "histories" | "clock" | "log"> {
  readonly book: PrefixBook;
  readonly board: WorkBoard;
  readonly models: ReadonlyMap<string, Model>;
  /** The model whose servers a name runs on. */
  baseOf(name: string): string | undefined;
}

interface Admission {
  readonly prefix: Prefix;
  openCount: number;
  untilMs: number;
}

/** Keeps every prefix in the book warm on each replica that may serve it. */
export class PrefixKeeper {
  /** Told of the tokens that an application's warm-ups compute, other than those that `admit` reports. */
  onWarmup: (prefix: Prefix, computedTokens: number) => void = () => {};
  readonly #context: KeeperContext;
  readonly #booked = new Map<string, Prefix>();
  /** Those that are being registered. */
  readonly #admissions = new Map<string, Admission>();
  readonly #replicas = new Map<ReplicaLoad, { model: Model; kept: ReplicaPrefixes }>();
  /** Models that are about to replace others. Their replicas are warmed, but serve nobody yet. */
  readonly #successors = new Set<Model>();
  readonly #closing = new AbortController();
  #unwatch: (() => void) | undefined;
  #cancelCheck: (() => void) | undefined;

  constructor(context: KeeperContext) {
    this.#context = context;
  }

  /** The serving models' replicas that have been given any prefix. */
  get replicas(): readonly { readonly model: Model; readonly kept: ReplicaPrefixes }[] {
    return [...this.#replicas.values()].filter(({ model }) => !this.#successors.has(model));
  }

  /** Resolves when each of the operator's prefixes has been tried on every replica that is ready. */
  async start(): Promise<void> {
    const { book } = this.#context;
    if (this.#closing.signal.aborted) return;
    for (const prefix of book) this.#booked.set(prefix.id, prefix);
    this.#unwatch = book.watch((change) => this.#follow(change));
    await this.#check();
  }

  /** For a reload, which may have changed which replicas serve a tenant or a name. */
  update(): void {
    for (const { model, kept } of this.#replicas.values()) {
      this.#assign(model, kept);
      kept.renewSoon();
    }
    void this.#check();
  }

  /** Warms a model that serves nobody yet, until the function returned is called. */
  prepare(successor: Model): () => void {
    this.#successors.add(successor);
    void this.#check();
    return () => {
      this.#successors.delete(successor);
      void this.#check();
    };
  }

  /** Some prefix has yet to be tried on one of its ready replicas. */
  isWarming(model: Model): boolean {
    return model.members.loads.some((load) => this.#replicas.get(load)?.kept.isWarming);
  }

  /** Holds it on every ready replica that may serve it, or else releases it everywhere and rejects. */
  async admit(prefix: Prefix, signal: AbortSignal): Promise<Holding> {
    const { clock, limits } = this.#context;
    if (this.#unwatch === undefined) throw notReady();
    const admission = this.#admissions.get(prefix.id) ?? { prefix, openCount: 0, untilMs: 0 };
    admission.openCount++;
    this.#followReplicas(true);
    this.#admissions.set(prefix.id, admission);
    try {
      const holdEverywhere = (limited: AbortSignal): Promise<Holding> =>
        this.#holdEverywhere(prefix, limited);
      const holding = await withDeadline(signal, limits.firstTokenTimeoutMs, holdEverywhere, clock);
      admission.untilMs = clock.nowMs() + ADMISSION_MS;
      return holding;
    } finally {
      admission.openCount--;
      if (this.#booked.has(prefix.id)) admission.untilMs = 0;
      this.#endAdmissions();
    }
  }

  /**
   * Resolves when the replicas have dropped those that are not in the book, or after a few seconds.
   * A replica that has not answered by then is asked again until it does.
   */
  async released(prefixes: readonly Prefix[]): Promise<void> {
    for (const { id } of prefixes) {
      const admission = this.#admissions.get(id);
      if (admission) admission.untilMs = 0;
    }
    this.#endAdmissions();
    const waits = [...this.#replicas.values()]
      .filter(({ kept }) => kept.holder !== undefined)
      .flatMap(({ kept }) => prefixes.flatMap((prefix) => kept.releases.doneWith(prefix) ?? []));
    const wait = (signal: AbortSignal): Promise<unknown> =>
      unlessAborted(Promise.all(waits), signal);
    const { clock } = this.#context;
    await withDeadline(this.#closing.signal, RELEASE_WAIT_MS, wait, clock).catch(() => {});
  }

  stateOf(prefix: Prefix): PrefixState {
    const replicas = this.#replicasFor(prefix);
    const states = replicas.flatMap((kept) => (kept.isCurrent && kept.get(prefix)) || []);
    const counts = states.flatMap(({ sharedTokens }) => sharedTokens ?? []);
    const cannotShare = replicas.some((kept) => kept.isInService && kept.holder === undefined);
    const problem =
      states.find((state) => state.problem)?.problem?.code ??
      (cannotShare ? "prefix_not_shareable" : undefined);
    return {
      sharedTokens: counts.length > 0 ? Math.min(...counts) : 0,
      warmReplicas: counts.length,
      replicas: replicas.length,
      ...(problem && { problem }),
    };
  }

  close(): void {
    this.#closing.abort(notReady());
    this.#unwatch?.();
    this.#unwatch = undefined;
    this.#cancelCheck?.();
    for (const { kept } of this.#replicas.values()) kept.close();
    this.#replicas.clear();
  }

  async #holdEverywhere(prefix: Prefix, signal: AbortSignal): Promise<Holding> {
    void this.#check();
    const replicas = this.#replicasFor(prefix);
    const holding = replicas.filter((kept) => kept.holder !== undefined);
    if (holding.length === 0)
      throw replicas.some((kept) => kept.isInService) ? noHolder() : notReady();

    let computedTokens = 0;
    let hasFailed = false;
    const holdOn = async (kept: ReplicaPrefixes): Promise<number> => {
      const outcome = await kept.warmNow(prefix);
      if (outcome instanceof GatewayError) throw outcome;
      computedTokens += outcome.computedTokens;
      if (hasFailed && outcome.computedTokens > 0) this.onWarmup(prefix, outcome.computedTokens);
      return outcome.sharedTokens;
    };
    const holds = Promise.all(holding.map(holdOn));
    for (const kept of replicas) kept.add(prefix);
    try {
      const sharedTokens = Math.min(...(await unlessAborted(holds, signal)));
      return { sharedTokens, computedTokens };
    } catch (error) {
      // The work was done all the same, and would otherwise be free to ask for again and again.
      hasFailed = true;
      if (computedTokens > 0) this.onWarmup(prefix, computedTokens);
      throw error;
    }
  }

  #follow({ added, removed }: PrefixChange): void {
    for (const { id } of removed) this.#booked.delete(id);
    for (const prefix of added) {
      this.#booked.set(prefix.id, prefix);
      const admission = this.#admissions.get(prefix.id);
      if (admission?.openCount === 0) this.#admissions.delete(prefix.id);
      for (const { model, kept } of this.#replicas.values()) {
        if (this.#mayServe(model, kept, prefix)) kept.add(prefix);
      }
    }
    this.#drop(removed);
    void this.#check();
  }

  #endAdmissions(): void {
    const nowMs = this.#context.clock.nowMs();
    const ended = [...this.#admissions.values()]
      .filter(({ openCount, untilMs }) => openCount === 0 && untilMs <= nowMs)
      .map(({ prefix }) => prefix);
    for (const { id } of ended) this.#admissions.delete(id);
    this.#drop(ended);
  }

  /** Releases those that are no longer wanted. */
  #drop(prefixes: readonly Prefix[]): void {
    const unwanted = prefixes.filter(
      ({ id }) => !this.#booked.has(id) && !this.#admissions.has(id),
    );
    if (unwanted.length === 0) return;
    for (const { kept } of this.#replicas.values()) {
      for (const prefix of unwanted) kept.remove(prefix);
      void kept.releases.send();
    }
  }

  /** Its cost follows the number of replicas, and no timer runs while there is no prefix. */
  async #check(): Promise<void> {
    if (this.#unwatch === undefined) return;
    this.#endAdmissions();
    const isWanted = this.#booked.size + this.#admissions.size > 0;
    this.#followReplicas(isWanted);
    const replicas = [...this.#replicas.values()].map(({ kept }) => kept);
    if (isWanted || replicas.some(({ releases }) => !releases.isEmpty)) {
      const checkAgain = (): void => {
        this.#cancelCheck = undefined;
        void this.#check();
      };
      this.#cancelCheck ??= this.#context.clock.after(CHECK_INTERVAL_MS, checkAgain, true);
    }
    await Promise.all(replicas.map((kept) => kept.check()));
  }

  #followReplicas(takesNew: boolean): void {
    const gone = new Set(this.#replicas.keys());
    for (const model of new Set([...this.#context.models.values(), ...this.#successors])) {
      if (model.task !== "generate") continue;
      for (const load of model.members.loads) {
        if (gone.delete(load) || !takesNew) continue;
        const kept = new ReplicaPrefixes(this.#siteOf(model, load));
        this.#replicas.set(load, { model, kept });
        this.#assign(model, kept);
      }
    }
    for (const load of gone) {
      this.#replicas.get(load)?.kept.close();
      this.#replicas.delete(load);
    }
  }

  #siteOf({ name, lanes, pacesLanes }: Model, load: ReplicaLoad): Site {
    const log = this.#context.log.child({ model: name, replica: load.name });
    const onWarmup: Site["onWarmup"] = (...warmup) => this.onWarmup(...warmup);
    return { ...this.#context, load, lanes, pacesLanes, log, onWarmup };
  }

  #assign(model: Model, kept: ReplicaPrefixes): void {
    const admitted = [...this.#admissions.values()].map(({ prefix }) => prefix);
    for (const prefix of [...this.#booked.values(), ...admitted]) {
      if (this.#mayServe(model, kept, prefix)) kept.add(prefix);
      else kept.remove(prefix);
    }
  }

  #replicasFor(prefix: Prefix): ReplicaPrefixes[] {
    const { replicas } = this;
    return replicas.flatMap(({ model, kept }) => (this.#mayServe(model, kept, prefix) ? kept : []));
  }

  #mayServe(model: Model, { site }: ReplicaPrefixes, prefix: Prefix): boolean {
    const { registrant, audience, adapter } = prefix;
    if (!registrant && adapter !== undefined && !model.sharesPromptsWith(adapter)) return false;
    if (registrant && this.#context.baseOf(registrant.model) !== model.name) return false;
    const tenant = registrant?.spec.identity.tenant ?? audience.tenant;
    return tenant === undefined || model.members.poolOf(tenant) === site.load.replica.pool;
  }
}

function noHolder(): GatewayError {
  const message =
    "This model's engine cannot share a prefix safely. The operator can run kvfence doctor.";
  return new GatewayError("prefix_not_shareable", message);
}
