import { withDeadline } from "../../core/deadline.ts";
import { GatewayError } from "../../core/errors.ts";
import { asGatewayError } from "../../core/log.ts";
import { type Holding, type PrefixHolder, WastedWarmup } from "../../engines/prefix-holder.ts";
import { notReady } from "../../engines/replica.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import { isLost } from "../health/in-service.ts";
import { Releases } from "./releases.ts";
import { lengthOf } from "./scheduled-work.ts";
import { BATCH_SIZE, CALL_TIMEOUT_MS, partyOf, retryDelayMs, type Site } from "./site.ts";
import { hold, pinOnce, sendAgain, type Warmup } from "./warmup.ts";
import { WarmupTurns } from "./warmup-turns.ts";

/** For an engine that neither pins nor gives the length of its context. */
const DEFAULT_UNPINNED_TOKENS = 32_768;
/** A prefix that was refused is tried again as late as one that has failed this often. */
const REFUSAL_FAILURES = 6;
const MAX_RENEWAL_FAILURES = 6;
const EARLY_RENEWAL_MS = 5000;

/** One prefix on one replica. */
export interface Kept {
  readonly prefix: Prefix;
  /** Present while it is warm. */
  sharedTokens?: number;
  /** Why its last warm-up failed. */
  problem?: GatewayError;
}

type Outcome = Holding | GatewayError;

interface Entry extends Kept {
  failureCount: number;
  /** The warm-up that is running, or the release that must end before the next. Never rejects. */
  busy?: Promise<void>;
  /** Stands for the turn that is running, while its outcome is wanted. */
  turn?: object;
  /** Those who wait for its next turn to end. */
  waiters?: ((outcome: Outcome) => void)[];
}

/** Keeps prefixes warm on one replica, through whichever holder it has at the time. */
export class ReplicaPrefixes {
  readonly site: Site;
  readonly releases: Releases;
  /** By party, all that warm-ups have computed here. */
  readonly warmupTokens = new Map<string, number>();
  readonly #entries = new Map<string, Entry>();
  /** By party, the tokens of those that are warm. */
  readonly #heldTokens = new Map<string, number>();
  readonly #retryAtMs = new Map<Entry, number>();
  readonly #turns: WarmupTurns<Entry>;
  readonly #running = new Set<AbortController>();
  readonly #closing = new AbortController();
  #holder: PrefixHolder | undefined;
  #renewAtMs = 0;
  #renewalFailureCount = 0;
  #renewal: Promise<void> | undefined;
  /** Those that this holder has not been asked about. */
  #arrivals = new Set<Entry>();

  constructor(site: Site) {
    this.site = site;
    this.releases = new Releases(site, this.#closing.signal);
    this.#turns = new WarmupTurns({
      hasLane: (party) => site.lanes.includes(party),
      run: (entry) => this.#takeTurn(entry),
    });
  }

  get isInService(): boolean {
    const { load } = this.site;
    return load.replica.isReady && !isLost(load);
  }

  /** Absent while it is out of service, or can share no prefix. */
  get holder(): PrefixHolder | undefined {
    return this.isInService ? this.site.load.replica.prefixHolder : undefined;
  }

  /** What the entries say is true of the engine as it runs now. */
  get isCurrent(): boolean {
    return this.#holder !== undefined && this.#holder === this.holder;
  }

  get isWarming(): boolean {
    const isUntried = ({ sharedTokens, problem }: Kept): boolean =>
      sharedTokens === undefined && problem === undefined;
    return this.holder !== undefined && [...this.all].some(isUntried);
  }

  get all(): Iterable<Kept> {
    return this.#entries.values();
  }

  get({ id }: Prefix): Kept | undefined {
    return this.#entries.get(id);
  }

  add(prefix: Prefix): void {
    if (!this.#entries.has(prefix.id)) this.#arrivals.add(this.#newEntry(prefix));
  }

  /** Warms it before the rest of its party's, unless it is warm. Never rejects. */
  warmNow(prefix: Prefix): Promise<Outcome> {
    const entry = this.#entries.get(prefix.id) ?? this.#newEntry(prefix);
    const { sharedTokens } = entry;
    if (sharedTokens !== undefined) return Promise.resolve({ sharedTokens, computedTokens: 0 });
    if (this.#turns.isPaused) return Promise.resolve(notReady());
    return new Promise((resolve) => {
      entry.waiters = [...(entry.waiters ?? []), resolve];
      if (entry.turn === undefined) this.#turns.add(partyOf(prefix), entry, true);
    });
  }

  /** It is released even if it is cold as far as we know, since another gateway may have warmed it. */
  remove(prefix: Prefix): void {
    const entry = this.#entries.get(prefix.id);
    if (entry === undefined) return;
    this.#abandon(entry);
    this.#entries.delete(prefix.id);
    this.#arrivals.delete(entry);
    this.releases.add(prefix, entry.busy);
    if (prefix.audience.kind !== "key") this.renewSoon();
  }

  /** An engine may unpin a prefix that borrowed from one that has gone, or that a new floor displaces. */
  renewSoon(): void {
    if (!this.#holder?.pins) return;
    this.#renewAtMs = Math.min(this.#renewAtMs, this.site.clock.nowMs() + EARLY_RENEWAL_MS);
  }

  /** Starts what is due. Resolves when the operator's new prefixes have had their first turn. */
  async check(): Promise<void> {
    const { holder } = this;
    this.#takeUp(holder);
    void this.releases.send();
    if (holder === undefined) return;
    const nowMs = this.site.clock.nowMs();
    for (const [entry, atMs] of this.#retryAtMs) {
      if (atMs > nowMs) continue;
      this.#retryAtMs.delete(entry);
      this.#turns.add(partyOf(entry.prefix), entry);
    }
    // Where lanes are paced, one tenant's requests must not start work that another could feel.
    const evictedIds = this.site.pacesLanes ? [] : holder.takeEvicted?.();
    for (const id of evictedIds ?? []) {
      const entry = this.#entries.get(id);
      if (entry?.sharedTokens !== undefined) this.#turns.add(partyOf(entry.prefix), entry);
    }
    if (nowMs >= this.#renewAtMs && this.#renewal === undefined) {
      const warm = [...this.#entries.values()].filter((each) => each.sharedTokens !== undefined);
      this.#renewal = this.#renew(holder, warm).then(() => {
        this.#renewal = undefined;
      });
    }
    if (this.#arrivals.size > 0) await this.#warmArrivals(holder);
  }

  /** Releases nothing: other gateways may still serve from this replica, and pins run out unless they do. */
  close(): void {
    this.#closing.abort(notReady());
    this.#turns.isPaused = true;
    this.#abandonAll();
    this.#entries.clear();
  }

  #newEntry(prefix: Prefix): Entry {
    const entry = { prefix, failureCount: 0, busy: this.releases.cancel(prefix) };
    this.#entries.set(prefix.id, entry);
    return entry;
  }

  #has(entry: Entry): boolean {
    return this.#entries.get(entry.prefix.id) === entry;
  }

  #abandonAll(): void {
    for (const stop of this.#running) stop.abort(notReady());
    for (const entry of this.#entries.values()) this.#abandon(entry);
  }

  /** A warm-up that the engine already has runs to its end, since only then can it be billed. */
  #abandon(entry: Entry): void {
    entry.turn = undefined;
    this.#turns.remove(partyOf(entry.prefix), entry);
    this.#note(entry, undefined);
    this.#tell(entry, notReady());
  }

  #takeUp(holder: PrefixHolder | undefined): void {
    if (holder !== undefined && holder !== this.#holder) {
      this.#holder = holder;
      this.#renewalFailureCount = 0;
      this.#renewAtMs = this.site.clock.nowMs() + holder.renewalIntervalMs;
      this.#abandonAll();
      this.#arrivals = new Set(this.#entries.values());
    }
    if (holder === undefined && !this.#turns.isPaused) {
      for (const entry of this.#entries.values()) this.#tell(entry, notReady());
    }
    this.#turns.isPaused = holder === undefined;
  }

  /** The operator's prefixes come first, so that the applications' find their blocks to reuse. */
  async #warmArrivals(holder: PrefixHolder): Promise<void> {
    const arrivals = [...this.#arrivals];
    this.#arrivals.clear();
    // Most were pinned by the gateway that registered them, or before this one started.
    if (holder.pins) await this.#renewPins(holder, arrivals).catch(() => {});
    const isCold = (entry: Entry): boolean =>
      holder === this.#holder && this.#has(entry) && entry.sharedTokens === undefined;
    const operators = arrivals.filter((entry) => isCold(entry) && !entry.prefix.registrant);
    await Promise.all(operators.map(({ prefix }) => this.warmNow(prefix)));
    for (const entry of arrivals) {
      const isUntried = isCold(entry) && entry.turn === undefined && entry.problem === undefined;
      if (isUntried) this.#turns.add(partyOf(entry.prefix), entry);
    }
  }

  async #renew(holder: PrefixHolder, warm: readonly Entry[]): Promise<void> {
    const { clock, log } = this.site;
    this.#renewAtMs = clock.nowMs() + holder.renewalIntervalMs;
    try {
      const due = holder.pins ? await this.#renewPins(holder, warm) : warm;
      for (const entry of due) if (this.#has(entry)) this.#turns.add(partyOf(entry.prefix), entry);
      this.#renewalFailureCount = 0;
    } catch (error) {
      if (this.#closing.signal.aborted) return;
      const retryAtMs = clock.nowMs() + retryDelayMs(++this.#renewalFailureCount);
      this.#renewAtMs = Math.min(this.#renewAtMs, retryAtMs);
      log.warn({ code: asGatewayError(error, log).code }, "prefixes could not be renewed");
      // The pins may have run out, so the next check starts over as with a new holder.
      if (this.#renewalFailureCount >= MAX_RENEWAL_FAILURES) this.#holder = undefined;
    }
  }

  /** Notes those that the engine has, and resolves with the others. */
  async #renewPins(holder: PrefixHolder, entries: readonly Entry[]): Promise<Entry[]> {
    const absent: Entry[] = [];
    for (let start = 0; start < entries.length; start += BATCH_SIZE) {
      const isIdle = (entry: Entry): boolean => this.#has(entry) && entry.busy === undefined;
      const batch = entries.slice(start, start + BATCH_SIZE).filter(isIdle);
      if (batch.length === 0) continue;
      const prefixes = batch.map(({ prefix }) => prefix);
      const held = await withDeadline(
        this.#closing.signal,
        CALL_TIMEOUT_MS,
        (signal) => holder.renew(prefixes, signal),
        this.site.clock,
      );
      if (holder !== this.#holder) return [];
      for (const entry of batch.filter(isIdle)) {
        const holding = held.get(entry.prefix.id);
        if (holding) this.#note(entry, holding.sharedTokens);
        else absent.push(entry);
      }
    }
    for (const entry of absent) this.#note(entry, undefined);
    return absent;
  }

  async #takeTurn(entry: Entry): Promise<void> {
    const stop = new AbortController();
    const isWanted = (): boolean => entry.turn === stop;
    const isRegistration = entry.waiters !== undefined;
    entry.turn = stop;
    this.#running.add(stop);
    const busy = this.#warm(entry, stop.signal, isWanted).then((outcome) => {
      this.#running.delete(stop);
      if (entry.busy === busy) entry.busy = undefined;
      if (!(outcome instanceof GatewayError)) this.#charge(entry, outcome, isWanted());
      // A registration that cannot fit would otherwise be free work, to ask for again and again.
      else if (outcome instanceof WastedWarmup && isRegistration)
        this.#charge(entry, outcome, false);
      if (!isWanted()) return;
      entry.turn = undefined;
      if (outcome instanceof GatewayError) this.#noteFailure(entry, outcome);
      else this.#note(entry, outcome.sharedTokens);
      this.#tell(entry, outcome);
    });
    entry.busy = busy;
    await busy;
  }

  async #warm(entry: Entry, stopping: AbortSignal, isWanted: () => boolean): Promise<Outcome> {
    const { site } = this;
    const { prefix } = entry;
    const holder = this.#holder;
    await entry.busy;
    if (holder === undefined || !isWanted()) return notReady();
    const run = async (signal: AbortSignal): Promise<Holding> => {
      const warmup = { prefix, holder, site, signal, isWanted };
      if (holder.pins) {
        // No other gateway knows of a prefix that is still being registered.
        return entry.waiters && prefix.registrant ? hold(warmup) : pinOnce(warmup);
      }
      if (entry.sharedTokens !== undefined) return sendAgain(warmup);
      await this.#checkUnpinnedRoom(warmup);
      return hold(warmup);
    };
    return withDeadline(stopping, site.limits.firstTokenTimeoutMs, run, site.clock).catch(
      (error) => (stopping.aborted ? notReady() : asGatewayError(error, site.log)),
    );
  }

  /**
   * An engine that does not pin is sure to have room for one whole context and no more. Beyond that a
   * tenant's warm-ups could evict each other, and a reader's hit would show that another came first.
   */
  async #checkUnpinnedRoom({ prefix, site, signal }: Warmup): Promise<void> {
    if (prefix.registrant === undefined) return;
    const mostTokens = site.load.replica.contextTokens ?? DEFAULT_UNPINNED_TOKENS;
    const heldTokens = this.#heldTokens.get(partyOf(prefix)) ?? 0;
    if (heldTokens + (await lengthOf(prefix, site, signal)) <= mostTokens) return;
    throw new GatewayError(
      "prefix_does_not_fit",
      `This model's engine cannot pin prefixes, so a tenant's may have ${mostTokens} tokens in all. ` +
        "Delete or shorten some.",
    );
  }

  #note(entry: Entry, sharedTokens: number | undefined): void {
    addTo(this.#heldTokens, partyOf(entry.prefix), (sharedTokens ?? 0) - (entry.sharedTokens ?? 0));
    const { prefixTokens } = this.site.load;
    if (sharedTokens === undefined) prefixTokens.delete(entry.prefix.id);
    else prefixTokens.set(entry.prefix.id, sharedTokens);
    entry.sharedTokens = sharedTokens;
    entry.problem = undefined;
    entry.failureCount = 0;
    this.#retryAtMs.delete(entry);
  }

  #noteFailure(entry: Entry, error: GatewayError): void {
    const { clock, log } = this.site;
    const { prefix, problem, failureCount } = entry;
    this.#note(entry, undefined);
    entry.problem = error;
    entry.failureCount = Math.max(failureCount + 1, error.status < 500 ? REFUSAL_FAILURES : 1);
    this.#retryAtMs.set(entry, clock.nowMs() + retryDelayMs(entry.failureCount));
    if (problem?.code === error.code) return;
    const subject = prefix.registrant ? { tenant: partyOf(prefix) } : { prompt: prefix.name };
    log.warn({ ...subject, code: error.code }, "a prefix could not be warmed");
  }

  #charge(
    { prefix, waiters }: Entry,
    { computedTokens }: Pick<Holding, "computedTokens">,
    isWanted: boolean,
  ): void {
    if (computedTokens === 0) return;
    addTo(this.warmupTokens, partyOf(prefix), computedTokens);
    const isAwaited = waiters !== undefined && isWanted;
    if (prefix.registrant && !isAwaited) this.site.onWarmup(prefix, computedTokens);
  }

  /** Only the first to ask is told of the tokens, so that they are billed once. */
  #tell(entry: Entry, outcome: Outcome): void {
    const [first, ...others] = entry.waiters ?? [];
    entry.waiters = undefined;
    first?.(outcome);
    const free = outcome instanceof GatewayError ? outcome : { ...outcome, computedTokens: 0 };
    for (const tell of others) tell(free);
  }
}

function addTo(counts: Map<string, number>, name: string, amount: number): void {
  const sum = (counts.get(name) ?? 0) + amount;
  if (sum === 0) counts.delete(name);
  else counts.set(name, sum);
}
