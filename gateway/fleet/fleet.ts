import type { ModelEntry } from "../../proto/config/models.ts";
import { messageOf } from "../../proto/input/input-error.ts";
import { type Clock, sleep } from "../core/clock.ts";
import { GatewayError } from "../core/errors.ts";
import type { EngineContext } from "../engines/context.ts";
import type { Engine, Purge } from "../engines/replica.ts";
import { type Caller, mayUseModel, withModelRole } from "../identity/caller.ts";
import { PrefixBook } from "../isolation/prefixes/prefix-book.ts";
import type { Revocations } from "../state/revocations.ts";
import { findByAlias } from "./aliases.ts";
import { Model } from "./model.ts";
import {
  type Listing,
  listingsOf,
  type ModelEntries,
  type Offer,
  sharingAdaptersOf,
} from "./offer.ts";
import { PrefixKeeper } from "./prefixes/prefix-keeper.ts";
import { WorkBoard } from "./queues/work-board.ts";

const POLL_MS = 250;
/** A tenant with many prefixes must not hold up the operator's new settings for long. */
const MAX_PREFIX_WAIT_MS = 30_000;

export type FleetContext = Omit<EngineContext, "modelName">;
export type EngineFactory = (entry: ModelEntry, modelName: string) => Engine;
type OnFailure = (modelName: string, reason: string) => void;

/** What became of purged state on one replica. */
export interface ReplicaPurge {
  readonly model: string;
  readonly replica: string;
  readonly state: "freed" | "unreachable";
  readonly freedBlocks?: number;
}

/** All the models of a config. */
export class Fleet {
  readonly models = new Map<string, Model>();
  readonly board: WorkBoard;
  readonly prefixes: PrefixKeeper;
  /** Models that a reload is starting, each to take its name when it has had its first check. */
  readonly #successors = new Map<string, Model>();
  readonly #retiring = new Set<Model>();
  readonly #engineFor: EngineFactory;
  readonly #clock: Clock;
  #listings: ReadonlyMap<string, Listing>;
  /** Making one for every request would cost a few percent of its time. */
  readonly #offers = new WeakMap<Listing, Offer>();
  #hasStarted = false;

  constructor(
    entries: ModelEntries,
    context: FleetContext,
    engineFor: EngineFactory,
    book = new PrefixBook(),
  ) {
    this.#clock = context.clock;
    this.board = new WorkBoard(context.clock);
    this.#engineFor = engineFor;
    this.#listings = listingsOf(entries);
    const { board, models } = this;
    const baseOf = (name: string): string | undefined => this.#listings.get(name)?.base;
    this.prefixes = new PrefixKeeper({ ...context, book, board, models, baseOf });
    for (const [name, entry] of Object.entries(entries.models)) {
      const own = this.#contextOf(context, name, entry.role);
      this.models.set(name, new Model(engineFor(entry, name), entry, this.board, own));
    }
  }

  /** Every replica has had its first check and warm-up, and some model can serve. */
  get isReady(): boolean {
    return this.#hasStarted && [...this.models.values()].some((model) => model.canServe);
  }

  namesFor(caller: Caller): string[] {
    const served = [...this.#listings.values()].filter(({ base }) => this.models.has(base));
    return served.map(({ name }) => name).filter((name) => mayUseModel(caller, name));
  }

  /** Those that the caller may use, and that set its tenant apart if the first one does. */
  fallbacksFor(caller: Caller, { fallback, model }: Offer): Offer[] {
    const { tenant } = caller.identity;
    return fallback
      .filter((name) => mayUseModel(caller, name))
      .flatMap((name) => this.#offerOf(this.#listings.get(name)) ?? [])
      .filter((other) => other.model.setsApart(tenant) || !model.setsApart(tenant));
  }

  offerFor(caller: Caller, name: string): Offer {
    const offer = this.#offerOf(
      this.#listings.get(name) ?? findByAlias(this.#listings.values(), name),
    );
    if (offer !== undefined && mayUseModel(caller, offer.name)) return offer;
    const choices = `The models are: ${this.namesFor(caller).join(", ") || "none"}.`;
    const details = { param: "model" };
    throw offer === undefined
      ? new GatewayError("model_not_found", `No model has this name. ${choices}`, details)
      : new GatewayError("model_not_allowed", `This caller may not use it. ${choices}`, details);
  }

  /** Asks each replica that can free blocks to do so. Never rejects. */
  purge(purge: Purge): Promise<ReplicaPurge[]> {
    const outcomes = [...this.models].flatMap(([model, { members }]) =>
      members.replicas.map(async (replica): Promise<ReplicaPurge> => {
        const freedBlocks = await replica.purge?.(purge).catch(() => undefined);
        const state = freedBlocks === undefined ? "unreachable" : "freed";
        return { model, replica: replica.name, state, freedBlocks };
      }),
    );
    return Promise.all(outcomes);
  }

  /** Frees what another gateway has purged, since only this one can reach its embedded workers. */
  followPurges(record: Revocations, before: Revocations): void {
    if (before.generation === undefined) return;
    for (const [tenant, tags] of record.purges) {
      for (const [tag, revision] of tags) {
        if (revision > before.revision) void this.purge({ tenant, tags: [tag], revision });
      }
    }
  }

  async start(): Promise<void> {
    const starts = [...this.models].map(([name, model]) =>
      model.start().catch((error: Error) => {
        error.message = `models.${name}: ${error.message}`;
        throw error;
      }),
    );
    await Promise.all(starts);
    await this.prefixes.start();
    this.#hasStarted = true;
  }

  /** Keeps what still fits, with its proofs and caches. Nothing that is in progress is cut off. */
  update(entries: ModelEntries, context: FleetContext, onFailure: OnFailure): void {
    this.#listings = listingsOf(entries);
    for (const successor of this.#successors.values()) void successor.close();
    this.#successors.clear();
    for (const name of this.models.keys()) {
      if (!Object.hasOwn(entries.models, name)) this.#replace(name, undefined);
    }
    for (const [name, entry] of Object.entries(entries.models)) {
      const own = this.#contextOf(context, name, entry.role);
      if (this.models.get(name)?.update(entry, own)) continue;
      const successor = new Model(this.#engineFor(entry, name), entry, this.board, own);
      void this.#succeed(name, successor, onFailure);
    }
    this.prefixes.update();
  }

  /** For a change of callers alone, which starts and stops no model. */
  follow(context: FleetContext): void {
    for (const model of [...this.models.values(), ...this.#successors.values()]) {
      model.follow(this.#contextOf(context, model.name, model.role));
    }
  }

  async close(): Promise<void> {
    const models = [...this.models.values(), ...this.#successors.values(), ...this.#retiring];
    this.#successors.clear();
    this.#retiring.clear();
    this.prefixes.close();
    this.board.close();
    await Promise.all(models.map((model) => model.close()));
  }

  /** Nothing while a model that a reload has added is still starting. */
  #offerOf(listing: Listing | undefined): Offer | undefined {
    const model = listing && this.models.get(listing.base);
    if (listing === undefined || model === undefined) return undefined;
    const known = this.#offers.get(listing);
    if (known?.model === model) return known;
    const offer = { ...listing, model };
    this.#offers.set(listing, offer);
    return offer;
  }

  /** A model that serves is never replaced by one that cannot. */
  async #succeed(name: string, model: Model, onFailure: OnFailure): Promise<void> {
    this.#successors.set(name, model);
    const isWanted = (): boolean => this.#successors.get(name) === model;
    const mayWait = (): boolean => isWanted() && this.models.get(name)?.canServe === true;
    const mustWait = (): boolean => mayWait() && !model.canServe;

    const failure = await model.start().catch(messageOf);
    if (isWanted() && (failure !== undefined || mustWait())) {
      onFailure(name, failure ?? "no replica can serve yet");
    }
    while (failure === undefined && mustWait()) await sleep(this.#clock, POLL_MS);
    if (!isWanted()) return;
    if (failure !== undefined) {
      this.#successors.delete(name);
      return model.close();
    }

    const stopPreparing = this.prefixes.prepare(model);
    const untilMs = this.#clock.nowMs() + MAX_PREFIX_WAIT_MS;
    const isWarming = (): boolean =>
      this.#clock.nowMs() < untilMs && this.prefixes.isWarming(model);
    while (mustWait() || (mayWait() && isWarming())) await sleep(this.#clock, POLL_MS);
    if (isWanted()) {
      this.#successors.delete(name);
      this.#replace(name, model);
    }
    stopPreparing();
  }

  #replace(name: string, model: Model | undefined): void {
    const old = this.models.get(name);
    if (model === undefined) this.models.delete(name);
    else this.models.set(name, model);
    this.prefixes.update();
    if (old !== undefined) void this.#retire(old);
  }

  async #retire(model: Model): Promise<void> {
    this.#retiring.add(model);
    void model.calibration.stop();
    do await sleep(this.#clock, POLL_MS);
    while (model.openRequests > 0 && this.#retiring.has(model));
    if (this.#retiring.delete(model)) await model.close();
  }

  #contextOf(context: FleetContext, modelName: string, role: string | undefined): EngineContext {
    const callers = context.callers.map((caller) => withModelRole(caller, role));
    const adapters = sharingAdaptersOf(modelName, this.#listings.values());
    const log = context.log.child({ model: modelName });
    return { ...context, modelName, callers, adapters, log };
  }
}
