import { InputError, messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import { type Clock, sleep } from "../core/clock.ts";
import { within } from "../core/deadline.ts";
import { GatewayError } from "../core/errors.ts";
import type { Logger } from "../core/log.ts";
import { Routine } from "../core/routine.ts";
import type { Reading } from "./envelope.ts";
import { NOTHING_REVOKED, newGeneration, type Revocations, upholds } from "./revocations.ts";
import { decode, encode, type Store } from "./store.ts";
import type { Witness } from "./witness.ts";

/** How long a gateway may act on what it last read. It is fixed, since all gateways must agree. */
export const LEASE_MS = 2000;
/** For timers that fire early, and clocks that run at different rates. */
const LEASE_MARGIN_MS = 50;
const RENEW_INTERVAL_MS = 400;
export const STORE_DEADLINE_MS = 1000;
/** A write to a folder waits for the disk twice, which takes seconds when the disk is busy. */
const WRITE_DEADLINE_MS = 5000;
const CHANGE_DEADLINE_MS = 10_000;
const MAX_WAITING_CHANGES = 256;
const CONFLICT_PAUSE_MS = 20;

export interface StateOptions {
  /** Where no gateway can purge, an empty store is left empty. */
  readonly canPurge: boolean;
  readonly witness: Witness;
  readonly clock: Clock;
  readonly log: Logger;
  /** Called with each new record that this gateway did not write itself. */
  onForeignChange(record: Revocations, before: Revocations): void;
}

type Change = (record: Revocations) => Revocations;

/** This gateway's copy of the revocations, which counts only while its lease runs. */
export class LeasedState {
  readonly #store: Store;
  readonly #options: StateOptions;
  readonly #clock: Clock;
  readonly #renewals: Routine;
  #record: Revocations;
  #head: string | undefined;
  #ownRevision = 0;
  #leaseEndsAtMs = 0;
  #failure: unknown;
  #renewing: Promise<void> | undefined;
  #lastTurn: Promise<unknown> = Promise.resolve();
  #waitingChanges = 0;

  constructor(store: Store, options: StateOptions) {
    this.#store = store;
    this.#options = options;
    this.#clock = options.clock;
    this.#renewals = new Routine(options.clock, RENEW_INTERVAL_MS, () => this.#renew());
    this.#record = { ...NOTHING_REVOKED, retractions: options.witness.retractions };
  }

  get isDurable(): boolean {
    return this.#store.isDurable;
  }

  get leased(): Revocations | undefined {
    return this.#clock.nowMs() < this.#leaseEndsAtMs ? this.#record : undefined;
  }

  get isFailing(): boolean {
    return this.#failure !== undefined;
  }

  get failureReason(): string | undefined {
    return this.isFailing ? (systemCodeOf(this.#failure) ?? messageOf(this.#failure)) : undefined;
  }

  /** Nothing if the store cannot be read. A lease that merely ran out is renewed first. */
  async current(): Promise<Revocations | undefined> {
    if (this.leased === undefined && !this.isFailing) await this.#renew();
    return this.leased;
  }

  /** Serving can begin without the store, unless it is one that this release must not touch. */
  async start(): Promise<void> {
    await this.#renewals.start();
    if (this.#failure instanceof InputError) throw this.#failure;
  }

  async close(): Promise<void> {
    await this.#renewals.stop();
    this.#store.close();
  }

  /** Resolves once the change is stored, and no gateway can still be acting on the record before. */
  async commit(change: Change): Promise<Revocations> {
    if (this.#waitingChanges >= MAX_WAITING_CHANGES) {
      throw new GatewayError("overloaded", "Too many changes are waiting. Try again shortly.");
    }
    this.#waitingChanges++;
    try {
      const record = await this.#write(change);
      await sleep(this.#clock, LEASE_MS + LEASE_MARGIN_MS);
      return record;
    } catch (error) {
      if (error instanceof GatewayError) throw error;
      throw new GatewayError(
        "state_unavailable",
        "The state store cannot be written, so this may not have taken effect. Try again.",
      );
    } finally {
      this.#waitingChanges--;
    }
  }

  async #write(change: Change): Promise<Revocations> {
    const deadlineMs = this.#clock.nowMs() + CHANGE_DEADLINE_MS;
    for (;;) {
      const written = await this.#inTurn(async () => {
        if (this.#clock.nowMs() > deadlineMs) throw new Error("the store stayed busy");
        await this.#sync();
        const record = change(this.#record);
        if (!(await this.#put(this.#head ?? "", record))) return undefined;
        // Remembered at once, so that a store that loses it is found out.
        this.#remember(record);
        this.#ownRevision = record.revision;
        return record;
      });
      if (written !== undefined) return written;
      await sleep(this.#clock, CONFLICT_PAUSE_MS * (1 + Math.random()));
    }
  }

  #renew(): Promise<void> {
    this.#renewing ??= this.#inTurn(() => this.#sync())
      .then(() => this.#noteHealth(undefined))
      .catch((error) => this.#noteHealth(error))
      .finally(() => {
        this.#renewing = undefined;
      });
    return this.#renewing;
  }

  #noteHealth(failure: unknown): void {
    const { log } = this.#options;
    if (failure !== undefined && !this.isFailing) {
      const reason = systemCodeOf(failure) ?? messageOf(failure);
      log.error({ reason }, "the state store is failing; private reuse stops when the lease ends");
    } else if (failure === undefined && this.isFailing) {
      log.info("the state store works again");
    }
    this.#failure = failure;
  }

  /** Reads the store, repairs it if it may have lost writes, and takes a new lease. */
  async #sync(): Promise<void> {
    const deadlineMs = this.#clock.nowMs() + 2 * LEASE_MS;
    while (this.#clock.nowMs() < deadlineMs) {
      // The lease counts from before the read, since the answer may be as old as that.
      const askedAtMs = this.#clock.nowMs();
      const reading = await within(STORE_DEADLINE_MS, this.#store.read(this.#head), this.#clock);
      if (reading === undefined || (await this.#accept(reading))) {
        this.#leaseEndsAtMs = askedAtMs + LEASE_MS;
        return;
      }
    }
    throw new Error("the store does not keep what is written to it");
  }

  /** False if the store had to be repaired, and must be read again. */
  async #accept({ head, stamp, text }: Reading): Promise<boolean> {
    const before = this.#record;
    const { canPurge, witness, log } = this.#options;
    const isUnused =
      text === undefined && before.generation === undefined && before.retractions.size === 0;
    const { record, isInPlace } =
      text === undefined ? { record: NOTHING_REVOKED, isInPlace: false } : decode(text, stamp);

    const isSound = isUnused ? !canPurge : isInPlace && !!record;
    if (record && isSound && upholds(record, before)) {
      if (record.isInDoubt && !before.isInDoubt) {
        log.warn(
          { witness: witness.blindSpot },
          "labelled requests are refused until `kvfence retract --acknowledge` is run",
        );
      }
      this.#remember(record);
      this.#head = head;
      if (record.revision !== this.#ownRevision) this.#options.onForeignChange(record, before);
      return true;
    }

    this.#leaseEndsAtMs = 0;
    // A store that keeps nothing was never given a retraction.
    const isNew = isUnused && (witness.blindSpot === undefined || !this.isDurable);
    const fresh = newGeneration([before, record ?? NOTHING_REVOKED], !isNew);
    if (!(await this.#put(head, fresh))) await sleep(this.#clock, CONFLICT_PAUSE_MS);
    else if (!isUnused) {
      log.warn("the state store may have lost writes, so every cache starts cold");
    }
    return false;
  }

  #remember(record: Revocations): void {
    this.#record = record;
    this.#options.witness.note(record.retractions);
  }

  #put(expectedHead: string, record: Revocations): Promise<boolean> {
    const written = this.#store.write(expectedHead, (stamp) => encode(record, stamp));
    return within(WRITE_DEADLINE_MS, written, this.#clock);
  }

  /** One conversation with the store at a time, so that an old reading never follows a new one. */
  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const turn = this.#lastTurn.then(work);
    this.#lastTurn = turn.catch(() => {});
    return turn;
  }
}
