import type { HoldRequest } from "../../../proto/worker/generated/kvfence/v1/HoldRequest.ts";
import { GatewayError } from "../../core/errors.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import { REGISTRATION_GRACE_MS } from "../../isolation/public-prompts.ts";
import type { Holding, PrefixHolder } from "../prefix-holder.ts";
import type { WorkerClient } from "./client.ts";
import { errorOf, promptFields, refusalIn } from "./translation.ts";

/** What a holder needs of its replica. */
export interface HolderHost {
  /** Says who pays for a prefix, and in which lane and queue its warm-up waits. */
  termsOf(prefix: Prefix): HoldRequest;
  /** Lets the operator's text take the room of the floors, until `onPublicChange`. */
  liftFloors(signal: AbortSignal): Promise<void>;
  /** Caps and floors follow the room that the operator's text leaves. */
  onPublicChange(): void;
}

const IDS_PER_CALL = 1000;

/** Keeps prefixes pinned in one run of a worker. */
export class WorkerPrefixHolder implements PrefixHolder {
  readonly pins = true;
  readonly #client: WorkerClient;
  readonly #host: HolderHost;
  readonly #heldIds = new Set<string>();

  constructor(
    readonly instanceId: string,
    readonly renewalIntervalMs: number,
    client: WorkerClient,
    host: HolderHost,
  ) {
    this.#client = client;
    this.#host = host;
  }

  get #ttlMs(): number {
    return this.renewalIntervalMs + REGISTRATION_GRACE_MS;
  }

  /** As of its last warm-up or renewal. */
  holds({ id }: Prefix): boolean {
    return this.#heldIds.has(id);
  }

  async hold(prefix: Prefix, signal: AbortSignal): Promise<Holding> {
    this.#heldIds.delete(prefix.id);
    const held = prefix.registrant ? this.#hold(prefix, signal) : this.#holdPublic(prefix, signal);
    const holding = await held.catch(rethrow);
    if (holding.sharedTokens > 0) this.#heldIds.add(prefix.id);
    return holding;
  }

  async renew(
    prefixes: readonly Prefix[],
    signal: AbortSignal,
  ): Promise<ReadonlyMap<string, Holding>> {
    const holdings = new Map<string, Holding>();
    for (const ids of idBatchesOf(prefixes)) {
      const renewal = this.#client.renew({ ids, ttlMs: this.#ttlMs }, signal);
      const { pinnedTokens } = await renewal.catch(rethrow);
      for (const id of ids) {
        const sharedTokens = pinnedTokens[id];
        if (sharedTokens !== undefined) holdings.set(id, { sharedTokens, computedTokens: 0 });
        if (sharedTokens) this.#heldIds.add(id);
        else this.#heldIds.delete(id);
      }
    }
    return holdings;
  }

  async release(prefixes: readonly Prefix[], signal: AbortSignal): Promise<void> {
    for (const { id } of prefixes) this.#heldIds.delete(id);
    for (const ids of idBatchesOf(prefixes)) await this.#client.release(ids, signal).catch(rethrow);
    if (prefixes.some(({ registrant }) => registrant === undefined)) this.#host.onPublicChange();
  }

  async #holdPublic(prefix: Prefix, signal: AbortSignal): Promise<Holding> {
    try {
      return await this.#hold(prefix, signal);
    } catch (error) {
      if (refusalIn(error)?.code !== "prefix_does_not_fit") throw error;
      await this.#host.liftFloors(signal);
      return await this.#hold(prefix, signal);
    } finally {
      this.#host.onPublicChange();
    }
  }

  async #hold(prefix: Prefix, signal: AbortSignal): Promise<Holding> {
    const request = {
      ...this.#host.termsOf(prefix),
      ...promptFields(prefix.input),
      instanceId: this.instanceId,
      id: prefix.id,
      partition: prefix.audience.id,
      within: prefix.within.map(({ id }) => id),
      ttlMs: this.#ttlMs,
    };
    const { pinnedTokens, computedTokens } = await this.#client.hold(request, signal);
    return { sharedTokens: pinnedTokens, computedTokens };
  }
}

function* idBatchesOf(prefixes: readonly Prefix[]): Generator<string[]> {
  for (let start = 0; start < prefixes.length; start += IDS_PER_CALL) {
    yield prefixes.slice(start, start + IDS_PER_CALL).map(({ id }) => id);
  }
}

function rethrow(error: unknown): never {
  throw error instanceof GatewayError ? error : errorOf(error);
}
