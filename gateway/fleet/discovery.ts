import { lookup, Resolver } from "node:dns/promises";
import { isIP } from "node:net";
import type { Config } from "../../proto/config/config.ts";
import type { ReplicaAddress } from "../../proto/config/fields.ts";
import { formatAddress } from "../../proto/input/address.ts";
import { systemCodeOf } from "../../proto/input/input-error.ts";
import { within } from "../core/deadline.ts";
import type { Logger } from "../core/log.ts";

/** One server. `hostname` is the name that it was found under, which its certificate must have. */
export interface FoundAddress extends Pick<ReplicaAddress, "url" | "pool" | "prefill"> {
  readonly hostname?: string;
  /** One of the server's data-parallel ranks, after its first. */
  readonly rank?: number;
}

export function replicaNameOf({ url, rank }: FoundAddress): string {
  return rank ? `${url}#${rank}` : url;
}

const LOOKUP_TIMEOUT_MS = 3000;
const MAX_ADDRESSES = 1024;
/** The name has no addresses, as opposed to the lookup having failed. */
const NO_SUCH_NAME = new Set(["ENOTFOUND", "ENODATA"]);

/** Turns a model's `urls` into servers. While DNS fails, a name keeps the addresses it last had. */
export class Discovery {
  readonly #resolver: Resolver | undefined;
  readonly #log: Logger;
  readonly #lastFound = new Map<string, string[]>();
  readonly #failing = new Set<string>();
  /** The system's lookup cannot be cancelled, and each that hangs takes a thread. */
  readonly #pending = new Map<string, Promise<string[]>>();

  constructor({ servers }: Config["dns"], log: Logger) {
    this.#resolver = servers && new Resolver({ timeout: LOOKUP_TIMEOUT_MS / 3, tries: 2 });
    this.#resolver?.setServers(servers?.map(formatAddress) ?? []);
    this.#log = log;
  }

  async find(addresses: readonly ReplicaAddress[]): Promise<FoundAddress[]> {
    const found = (await Promise.all(addresses.map((address) => this.#expand(address)))).flat();
    // A server that two pools both claim would mix their tenants, so neither gets it.
    const undisputed = found.filter(({ url, pool }) =>
      found.every((other) => other.url !== url || other.pool === pool),
    );
    // A name for all of a model's pods also finds its prefillers.
    const prefillers = new Set(undisputed.flatMap(({ url, prefill }) => (prefill ? url : [])));
    return undisputed.filter(({ url, prefill }) => prefill || !prefillers.has(url));
  }

  async #expand({ url, pool, dns, prefill }: ReplicaAddress): Promise<FoundAddress[]> {
    if (!dns) return [{ url, pool, prefill }];
    const { hostname } = new URL(url);
    return (await this.#ipsOf(hostname.replace(/^\[|\]$/g, ""))).map((ip) => {
      const host = isIP(ip) === 6 ? `[${ip}]` : ip;
      return { url: url.replace(`//${hostname}`, `//${host}`), pool, prefill, hostname };
    });
  }

  async #ipsOf(hostname: string): Promise<string[]> {
    const pending =
      this.#pending.get(hostname) ??
      this.#resolve(hostname).finally(() => this.#pending.delete(hostname));
    this.#pending.set(hostname, pending);
    try {
      const ips = await within(LOOKUP_TIMEOUT_MS, pending);
      this.#lastFound.set(hostname, ips.sort().slice(0, MAX_ADDRESSES));
      this.#failing.delete(hostname);
    } catch (error) {
      const fields = { hostname, reason: systemCodeOf(error) ?? "timeout" };
      if (!this.#failing.has(hostname)) this.#log.warn(fields, "the name cannot be looked up");
      this.#failing.add(hostname);
    }
    return this.#lastFound.get(hostname) ?? [];
  }

  /** One family only, or a server with both would count as two replicas. */
  async #resolve(hostname: string): Promise<string[]> {
    const ips = await this.#resolveFamily(hostname, 4);
    return ips.length > 0 ? ips : this.#resolveFamily(hostname, 6);
  }

  async #resolveFamily(hostname: string, family: 4 | 6): Promise<string[]> {
    try {
      if (this.#resolver) return await this.#resolver[`resolve${family}`](hostname);
      return (await lookup(hostname, { all: true, family })).map(({ address }) => address);
    } catch (error) {
      if (NO_SUCH_NAME.has(systemCodeOf(error) ?? "")) return [];
      throw error;
    }
  }
}
