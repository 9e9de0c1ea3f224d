import type { Config } from "../../../proto/config/config.ts";
import type { Limits } from "../../../proto/config/limits.ts";
import type { Clock } from "../../core/clock.ts";
import { within } from "../../core/deadline.ts";
import { asGatewayError, type Logger } from "../../core/log.ts";
import { ownTurn } from "../../core/next-turn.ts";
import { Routine } from "../../core/routine.ts";
import type { Caller } from "../../identity/caller.ts";
import type { Keyring } from "../../identity/keyring.ts";
import { Successors } from "../../identity/successors.ts";
import { keyAudience, tenantAudience } from "../../isolation/prefixes/audiences.ts";
import type { Audience, Prefix } from "../../isolation/prefixes/prefix.ts";
import type { Resources } from "../../limits/permit.ts";
import type { Bulletin } from "../../state/bulletin.ts";
import type { LeasedState } from "../../state/leased-state.ts";
import { type Entry, PrefixMirror } from "../../state/prefixes/prefix-mirror.ts";
import { cipherKeyOf } from "../../state/prefixes/stored-prefix.ts";
import { decrypt } from "../../state/records/cipher.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import type { Revocations } from "../../state/revocations.ts";
import type { Accounting } from "../../usage/accounting.ts";
import {
  type Circumstances,
  type InForce,
  type Registration,
  type StandingParts,
  type Suspension,
  standingOf,
} from "./standing.ts";

const TOPIC = "prefixes";
/** It matters only where the bulletin has lost a message. */
const POLL_INTERVAL_MS = 2000;
const REVIEWS_PER_TURN = 50;
const MAX_CATCH_UP_MS = 10_000;

export interface RegistryParts extends StandingParts {
  /** A reload replaces these two. */
  readonly config: Config;
  readonly keyring: Keyring;
  readonly limits: Limits;
  readonly state: LeasedState;
  readonly records: RecordStore | undefined;
  readonly resources: Resources;
  readonly accounting: Accounting | undefined;
  readonly clock: Clock;
  readonly log: Logger;
}

/** A stored prefix, and what this gateway makes of it. */
export interface Registered {
  readonly entry: Entry;
  /** Absent if this gateway's secret cannot decrypt it. */
  readonly registration: Registration | undefined;
  standing: InForce | Suspension;
}

/** Keeps the book equal to the stored prefixes that the config and the purges leave in force. */
export class PrefixRegistry {
  readonly mirror: PrefixMirror;
  readonly #parts: RegistryParts;
  readonly #bulletin: Bulletin | undefined;
  readonly #rounds: Routine;
  readonly #registered = new Map<string, Registered>();
  /** By the prefix's id. */
  readonly #payers = new Map<string, InForce>();
  readonly #firstPayers = new WeakMap<Prefix, InForce>();
  readonly #successors = new WeakMap<object, Successors>();
  readonly #waiters: (() => void)[] = [];
  readonly #reviewedEpochs = new Map<string, string>();
  readonly #faults = new Map<string, number>();
  #revocations: Revocations | undefined;
  #reviewedUnder: unknown[] = [];
  #reviewDueAtMs = Infinity;
  #mayHavePurged = false;
  #hasStarted = false;

  constructor(parts: RegistryParts, bulletin: Bulletin | undefined) {
    const { records: store, state, limits, clock, jobs, fleet } = parts;
    this.#parts = parts;
    this.#bulletin = bulletin;
    this.#rounds = new Routine(clock, POLL_INTERVAL_MS, (signal) => this.#round(signal));
    this.mirror = new PrefixMirror({
      store,
      state,
      maxPerTenant: limits.maxPrefixesPerTenant,
      clock,
      onChange: (id, entry) => this.#take(id, entry),
      onDamage: () => this.#countFault("damaged"),
    });
    jobs.applicationAudiencesOf = (caller, revocations) => this.#audiencesOf(caller, revocations);
    fleet.prefixes.onWarmup = (prefix, computedTokens) => {
      const payer = this.#payers.get(prefix.id) ?? this.#firstPayers.get(prefix);
      if (payer) this.bill(payer, computedTokens);
    };
  }

  /** Resolves when the stored prefixes have been read, or the store has failed. */
  async start(): Promise<void> {
    if (this.#parts.records === undefined) return;
    this.#hasStarted = true;
    this.#bulletin?.listen(TOPIC, () => this.wake());
    await this.#rounds.start();
  }

  async close(): Promise<void> {
    this.#hasStarted = false;
    await this.#rounds.stop();
    for (const resolve of this.#waiters.splice(0)) resolve();
  }

  /** For a change of the config, the purges or the store. */
  wake(): void {
    this.#rounds.wake();
  }

  /** Resolves after a whole round that begins later, or after some seconds. */
  async catchUp(): Promise<void> {
    if (!this.#hasStarted) return;
    const round = new Promise<void>((resolve) => this.#waiters.push(resolve));
    this.wake();
    await within(MAX_CATCH_UP_MS, round, this.#parts.clock).catch(() => {});
  }

  tellOthers(): void {
    this.#bulletin?.post(TOPIC, "");
  }

  get(id: string): Registered | undefined {
    const registered = this.#registered.get(id);
    return registered?.entry.isPurged ? undefined : registered;
  }

  circumstancesOf(tenant: string, revocations: Revocations): Circumstances {
    this.mirror.markPurged(revocations);
    return { revocations, wideRevision: this.mirror.tenants.get(tenant)?.wideRevision ?? 0 };
  }

  /** A warm-up can end after its registration has failed, or its prefix has been deleted. */
  expectWarmups(inForce: InForce): void {
    this.#firstPayers.set(inForce.prefix, inForce);
  }

  bill({ payer, offer }: InForce, computedTokens: number): void {
    if (computedTokens === 0) return;
    const { accounting, resources } = this.#parts;
    const tokens = { prompt: computedTokens, cached: 0, output: 0, isEstimate: false };
    accounting?.charge(payer, offer.name, tokens, offer.prices);
    const quotas = resources.rates.quotasOf(payer, "tokens");
    if (quotas.length > 0) resources.rates.correct(quotas, computedTokens);
  }

  #audiencesOf(caller: Caller, revocations: Revocations): Audience[] {
    const [{ secret }, { tenant }] = [this.#parts, caller.identity];
    const { wideRevision } = this.circumstancesOf(tenant, revocations);
    const wide = tenantAudience(secret, tenant, wideRevision, revocations);
    if (caller.policy.prefixes === "off") return [wide];
    return [wide, keyAudience(secret, caller, revocations)];
  }

  async #round(signal: AbortSignal): Promise<void> {
    const waiters = this.#waiters.splice(0);
    // A step that the store fails is tried again in the next round, and the lease reports the store.
    const attempt = (step: Promise<void>): Promise<unknown> =>
      step.catch((error) => signal.aborted || asGatewayError(error, this.#parts.log));
    await attempt(this.mirror.follow(signal));
    await attempt(this.#reviewIfDue(signal));
    await attempt(this.#erasePurged(signal));
    this.#logFaults();
    for (const resolve of waiters) resolve();
  }

  /** A change of the config bears on every tenant's prefixes, and a purge only on its own tenant's. */
  async #reviewIfDue(signal: AbortSignal): Promise<void> {
    const { keyring, jobs, fleet, state } = this.#parts;
    const revocations = state.leased;
    if (this.#registered.size === 0 || revocations === undefined) return;
    this.mirror.markPurged(revocations);
    const [under, before] = [
      [keyring, jobs.prompts, ...fleet.models.values()],
      this.#reviewedUnder,
    ];
    const isSame = under.length === before.length && under.every((each, at) => each === before[at]);
    if (!isSame || Date.now() >= this.#reviewDueAtMs) {
      this.#reviewedEpochs.clear();
      this.#reviewDueAtMs = Infinity;
      this.#reviewedUnder = under;
    }

    for (const [tenant, { entries, wideRevision }] of this.mirror.tenants) {
      const lastPurge = Math.max(0, ...(revocations.purges.get(tenant)?.values() ?? []));
      const epoch = `${revocations.generation} ${lastPurge} ${wideRevision}`;
      if (this.#reviewedEpochs.get(tenant) === epoch) continue;
      for (const [index, id] of [...entries.keys()].entries()) {
        if (index % REVIEWS_PER_TURN === 0) await ownTurn();
        signal.throwIfAborted();
        const registered = this.#registered.get(id);
        if (registered) this.#review(registered, registered.standing);
      }
      this.#reviewedEpochs.set(tenant, epoch);
      this.#mayHavePurged = true;
    }
  }

  async #erasePurged(signal: AbortSignal): Promise<void> {
    if (!this.#mayHavePurged) return;
    this.#mayHavePurged = !(await this.mirror.erasePurged(signal));
    if (this.#mayHavePurged) this.wake();
  }

  #take(id: string, entry: Entry | undefined): void {
    const before = this.#registered.get(id)?.standing;
    if (entry === undefined) {
      this.#registered.delete(id);
      this.#replace(before, undefined);
      return;
    }
    const text = decrypt(cipherKeyOf(this.#parts.secret, entry.key), entry.stored.encrypted);
    const registration = text === undefined ? undefined : (JSON.parse(text) as Registration);
    const registered: Registered = { entry, registration, standing: "state_unavailable" };
    this.#registered.set(id, registered);
    this.#review(registered, before);
    if (entry.isPurged) this.#reviewedEpochs.delete(entry.stored.tenant);
    else if (registration === undefined) this.#countFault("secret_changed");
    else if (!entry.isTrusted) this.#countFault("state_restored");
  }

  #review(registered: Registered, before: InForce | Suspension | undefined): void {
    registered.standing = this.#standingOf(registered);
    this.#replace(before, registered.standing);
  }

  #standingOf({ entry, registration }: Registered): InForce | Suspension {
    if (registration === undefined) return "secret_changed";
    if (!entry.isTrusted) return "state_restored";
    const { keyring, config, state } = this.#parts;
    this.#revocations = state.leased ?? this.#revocations;
    if (this.#revocations === undefined) {
      this.#reviewDueAtMs = 0;
      return "state_unavailable";
    }
    const circumstances = this.circumstancesOf(entry.stored.tenant, this.#revocations);
    if (entry.isPurged) return "not_found";

    const successors = this.#successors.get(keyring) ?? new Successors(config, keyring.roster);
    this.#successors.set(keyring, successors);
    const callers = successors.of(registration.by);
    const standing = standingOf(registration, callers, circumstances, this.#parts);
    const expiresAtMs = typeof standing === "object" ? standing.payer.expiresAtMs : undefined;
    this.#reviewDueAtMs = Math.min(this.#reviewDueAtMs, expiresAtMs ?? Infinity);
    return standing;
  }

  #replace(
    before: InForce | Suspension | undefined,
    after: InForce | Suspension | undefined,
  ): void {
    const [old, next] = [prefixIn(before), prefixIn(after)];
    if (old) this.#payers.delete(old.id);
    if (typeof after === "object") this.#payers.set(after.prefix.id, after);
    if (old?.id === next?.id) return;
    if (typeof after === "object") this.expectWarmups(after);
    this.#parts.jobs.prefixes.apply({ removed: old ? [old] : [], added: next ? [next] : [] });
  }

  #countFault(fault: string): void {
    this.#faults.set(fault, (this.#faults.get(fault) ?? 0) + 1);
  }

  #logFaults(): void {
    if (this.#faults.size === 0) return;
    const counts = Object.fromEntries(this.#faults);
    this.#faults.clear();
    const message = "stored prefixes are out of use until their applications register them again";
    this.#parts.log.error(counts, message);
  }
}

export function prefixIn(standing: InForce | Suspension | undefined): Prefix | undefined {
  return typeof standing === "object" ? standing.prefix : undefined;
}
