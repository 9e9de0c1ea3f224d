import { randomUUID } from "node:crypto";
import { GatewayError } from "../../core/errors.ts";
import type { Caller } from "../../identity/caller.ts";
import { holderOf, purgeTagsOf } from "../../isolation/prefixes/audiences.ts";
import { cipherKeyOf, type StoredPrefix } from "../../state/prefixes/stored-prefix.ts";
import { encrypt } from "../../state/records/cipher.ts";
import { digestOf, type RecordKey, unavailable } from "../../state/records/records.ts";
import type { Deployment } from "../deployment.ts";
import { type PrefixRegistry, prefixIn, type Registered } from "./registry.ts";
import { type InForce, inForce, type Registration } from "./standing.ts";

export interface Outcome {
  readonly registered: Registered;
  readonly computedTokens: number;
}

/** Lists, registers and deletes one caller's prefixes, within its tenant's bounds. */
export class Registrar {
  readonly #deployment: Deployment;
  readonly #registry: PrefixRegistry;
  /** The registrations under way, which count against their tenants' bounds. */
  readonly #pending = new Set<{ tenant: string; id: string; sizeBytes: number }>();

  constructor(deployment: Deployment) {
    this.#deployment = deployment;
    this.#registry = deployment.prefixes;
  }

  async list(caller: Caller): Promise<Registered[]> {
    const { mirror } = await this.#loaded();
    await mirror.revocations();
    const holder = holderOf(caller);
    const entries = mirror.tenants.get(caller.identity.tenant)?.entries.values() ?? [];
    const own = [...entries].filter(({ stored }) => stored.holder === holder);
    return own.flatMap(({ key }) => this.#registry.get(key.id) ?? []);
  }

  /** From the store, so that it shows what another gateway has just done. */
  async find(caller: Caller, name: string): Promise<Registered | undefined> {
    const key = keyOf(caller, name);
    await this.#registry.mirror.read(key);
    return this.#registry.get(key.id);
  }

  /** `reserve` sets aside what the warm-up may cost, and is called only if there is to be one. */
  async put(
    caller: Caller,
    registration: Registration,
    reserve: () => Promise<void>,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const { fleet } = this.#deployment;
    const registry = await this.#loaded();
    const [key, { tenant }] = [keyOf(caller, registration.name), caller.identity];
    const old = await this.find(caller, registration.name);
    const revocations = await registry.mirror.revocations();
    const circumstances = registry.circumstancesOf(tenant, revocations);
    const candidate = inForce(registration, caller, circumstances, this.#deployment);
    const isStored = prefixIn(old?.standing)?.id === candidate.prefix.id;
    const { warmReplicas, replicas } = fleet.prefixes.stateOf(candidate.prefix);
    if (old && isStored && warmReplicas > 0 && warmReplicas === replicas) {
      return { registered: old, computedTokens: 0 };
    }

    await this.#takeRate(tenant);
    const sizeBytes = Buffer.byteLength(JSON.stringify(registration.input));
    const pending = { tenant, id: key.id, sizeBytes };
    this.#checkBounds(pending);
    this.#pending.add(pending);
    try {
      await reserve();
      const computedTokens = await this.#warm(candidate, old !== undefined && !isStored, signal);
      const { revision, generation } = revocations;
      await this.#store(key, candidate, {
        writeId: randomUUID(),
        tenant,
        holder: registration.holder,
        reach: registration.reach,
        tags: purgeTagsOf(caller),
        revision,
        generation,
        sizeBytes,
        createdAtMs: Date.now(),
        encrypted: encrypt(cipherKeyOf(this.#deployment.secret, key), JSON.stringify(registration)),
      });
      await this.#released(old);
      const registered = registry.get(key.id);
      if (registered?.entry.isTrusted) return { registered, computedTokens };
      const message = "A purge or a deletion came while the prefix was warming. Register it again.";
      throw new GatewayError("state_unavailable", message, { rule: "prefix_overtaken" });
    } finally {
      this.#pending.delete(pending);
    }
  }

  /** False if the caller has no prefix of this name. */
  async remove(caller: Caller, name: string): Promise<boolean> {
    await this.#takeRate(caller.identity.tenant);
    const old = await this.find(caller, name);
    await this.#registry.mirror.remove(keyOf(caller, name));
    this.#registry.tellOthers();
    await this.#released(old);
    return old !== undefined;
  }

  async #warm(candidate: InForce, isReplacement: boolean, signal: AbortSignal): Promise<number> {
    this.#registry.expectWarmups(candidate);
    const admitted = this.#deployment.fleet.prefixes.admit(candidate.prefix, signal);
    const { computedTokens } = await admitted.catch((error) => {
      if (!isReplacement || error?.code !== "prefix_does_not_fit") throw error;
      const advice = "The prefix that it would replace is kept. Delete that first to use its room.";
      throw new GatewayError("prefix_does_not_fit", `${error.message} ${advice}`, error);
    });
    this.#registry.bill(candidate, computedTokens);
    return computedTokens;
  }

  async #store(key: RecordKey, { prefix }: InForce, stored: StoredPrefix): Promise<void> {
    try {
      await this.#registry.mirror.put(key, stored);
      this.#registry.tellOthers();
    } catch (error) {
      // Other gateways took the last places while this one was warming. A retry would not help.
      if (!(error instanceof GatewayError) || error.rule !== "prefixes_full") throw error;
      throw overBound("prefix_count", `${this.#deployment.limits.maxPrefixesPerTenant} prefixes`);
    } finally {
      // If the prefix has entered the book, this keeps it.
      await this.#deployment.fleet.prefixes.released([prefix]);
    }
  }

  async #released(old: Registered | undefined): Promise<void> {
    const prefix = prefixIn(old?.standing);
    if (prefix) await this.#deployment.fleet.prefixes.released([prefix]);
  }

  /** A replacement is counted in place of what it replaces. */
  #checkBounds(wanted: { tenant: string; id: string; sizeBytes: number }): void {
    const { maxPrefixBytes, maxPrefixesPerTenant, maxPrefixBytesPerTenant } =
      this.#deployment.limits;
    if (wanted.sizeBytes > maxPrefixBytes) {
      const message = `A prefix may have ${maxPrefixBytes} bytes, and this has ${wanted.sizeBytes}.`;
      throw new GatewayError("body_too_large", message, { rule: "prefix_size" });
    }
    const sizes = new Map<string, number>();
    for (const [id, entry] of this.#registry.mirror.tenants.get(wanted.tenant)?.entries ?? []) {
      if (!entry.isPurged) sizes.set(id, entry.stored.sizeBytes);
    }
    for (const { tenant, id, sizeBytes } of this.#pending) {
      if (tenant === wanted.tenant) sizes.set(id, Math.max(sizeBytes, sizes.get(id) ?? 0));
    }
    if (!sizes.delete(wanted.id) && sizes.size >= maxPrefixesPerTenant) {
      throw overBound("prefix_count", `${maxPrefixesPerTenant} prefixes`);
    }
    let totalBytes = wanted.sizeBytes;
    for (const sizeBytes of sizes.values()) totalBytes += sizeBytes;
    if (totalBytes > maxPrefixBytesPerTenant) {
      throw overBound("prefix_bytes", `${maxPrefixBytesPerTenant} bytes of prefixes`);
    }
  }

  #takeRate(tenant: string): Promise<void> {
    const { resources, limits } = this.#deployment;
    const [rule, perMinute] = ["prefix_changes", limits.prefixChangesPerMinute] as const;
    const quota = { rule, bucket: `${rule}:${tenant}`, perMinute, capacity: perMinute };
    return resources.rates.take([quota], 1);
  }

  /** Until the store has been read, a list would be short and a bound could be passed. */
  async #loaded(): Promise<PrefixRegistry> {
    const registry = this.#registry;
    if (!registry.mirror.isLoaded) await registry.catchUp();
    if (!registry.mirror.isLoaded) throw unavailable();
    return registry;
  }
}

function keyOf(caller: Caller, name: string): RecordKey {
  return { owner: digestOf(caller.identity.tenant), id: digestOf(holderOf(caller), name) };
}

function overBound(rule: string, bound: string): GatewayError {
  return new GatewayError("prefix_does_not_fit", `A tenant may have ${bound}. Delete some.`, {
    rule,
  });
}
