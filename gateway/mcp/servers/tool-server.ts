import { LRUCache } from "lru-cache";
import { Agent } from "undici";
import type { McpServer } from "../../../proto/config/mcp.ts";
import { readTextFile } from "../../../proto/input/text-file.ts";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import type { Signal } from "../../core/cancellation.ts";
import type { Caller } from "../../identity/caller.ts";
import { Availability } from "./availability.ts";
import { Connection } from "./connection.ts";
import { Pending } from "./pending.ts";
import { ExchangedTokens } from "./token-exchange.ts";
import type { ToolList } from "./tool-page.ts";

const MAX_CONNECTIONS = 1000;
const IDLE_MS = 10 * 60_000;
/** After a slower one, a second try would outlast the client. */
const QUICK_FAILURE_MS = 2000;
const CONNECT_TIMEOUT_MS = 5000;

/** Whom a server is used for. */
export interface ServerUser {
  readonly tenant: string;
  /** A server may keep state for each session, so no two holders share one. */
  readonly holder: string;
  /** The caller's own, which goes only to its issuer. */
  readonly token: string | undefined;
  /** Aborts when the connection is no longer needed. */
  readonly signal?: Signal;
}

export interface Listing extends ToolList {
  readonly connection: Connection;
}

/** One configured server, with its credentials and the connections to it. */
export class ToolServer {
  readonly settings: McpServer;
  readonly availability: Availability;
  readonly #agent: Agent;
  readonly #exchanged: ExchangedTokens | undefined;
  readonly #users = new Pending();
  readonly #closings = new Pending();
  readonly #connections = new LRUCache<string, Connection>({
    max: MAX_CONNECTIONS,
    ttl: IDLE_MS,
    ttlAutopurge: true,
    updateAgeOnGet: true,
    dispose: (connection) => void this.#closings.add(connection.close()),
  });

  constructor(settings: McpServer) {
    const { caFile, exchange, url } = settings;
    this.settings = settings;
    this.#exchanged = exchange && new ExchangedTokens(exchange, url);
    this.#agent = new Agent({
      // Given a `ca`, Node trusts no other.
      connect: { ca: caFile && readTextFile(caFile), timeout: CONNECT_TIMEOUT_MS },
      // Each request has a deadline of its own.
      headersTimeout: 0,
      bodyTimeout: 0,
    });
    this.availability = new Availability(url, this.#agent);
  }

  hasCredentialFor({ identity: { tenant, issuer } }: Caller): boolean {
    const { tenantHeaders, exchange } = this.settings;
    if (tenantHeaders && !Object.hasOwn(tenantHeaders, tenant)) return false;
    return exchange === undefined || exchange.issuer === issuer;
  }

  /** Listing has no effect, so it is tried again if the server has forgotten its session. */
  async list(user: ServerUser, maxAgeMs: number): Promise<Listing> {
    const ended = this.#users.add(abortOf(user.signal));
    const headers = await this.#headersFor(user);
    return this.availability.following(this.#listWith(headers, user.holder, ended, maxAgeMs));
  }

  async #listWith(
    headers: Record<string, string>,
    holder: string,
    ended: Promise<void>,
    maxAgeMs: number,
  ): Promise<Listing> {
    const key = sha256Hex(JSON.stringify([holder, headers]));
    const listOn = async (connection: Connection, ageMs: number): Promise<Listing> => {
      connection.keepOpenFor(ended);
      return { connection, ...(await connection.tools(ageMs)) };
    };

    const known = this.#connections.get(key);
    if (known && !known.isBroken) {
      const startedMs = performance.now();
      try {
        return await listOn(known, maxAgeMs);
      } catch (error) {
        if (performance.now() - startedMs > QUICK_FAILURE_MS) throw error;
      }
    }
    const current = this.#connections.get(key);
    if (current && current !== known) return listOn(current, Infinity);
    const connection = new Connection(this.settings, headers, this.#agent);
    this.#connections.set(key, connection);
    return listOn(connection, Infinity);
  }

  /** Lets the requests that are using it finish. */
  async close(): Promise<void> {
    await this.#users.settled();
    this.#connections.clear();
    await this.#closings.settled();
    await this.#agent.destroy();
  }

  async #headersFor({ tenant, token }: ServerUser): Promise<Record<string, string>> {
    const { headers, tenantHeaders } = this.settings;
    const entries = Object.entries({ ...headers, ...tenantHeaders?.[tenant] });
    if (this.#exchanged) {
      entries.push(["authorization", `Bearer ${await this.#exchanged.for(token ?? "")}`]);
    }
    return Object.fromEntries(entries.map(([name, value]) => [name.toLowerCase(), value]));
  }
}

function abortOf(signal: Signal | undefined): Promise<void> {
  if (signal === undefined || signal.aborted) return Promise.resolve();
  return new Promise((resolve) => signal.addEventListener("abort", resolve));
}
