import type { Tool } from "@modelcontextprotocol/sdk/types.js";
import { LRUCache } from "lru-cache";
import { Agent } from "undici";
import type { McpServer } from "../../../proto/config/mcp.ts";
import { readTextFile } from "../../../proto/input/text-file.ts";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import type { Caller } from "../../identity/caller.ts";
import { Connection } from "./connection.ts";
import { ExchangedTokens } from "./token-exchange.ts";

const MAX_CONNECTIONS = 1000;
const IDLE_MS = 10 * 60_000;
const CONNECT_TIMEOUT_MS = 5000;

/** Whom a server is used for. */
export interface ServerUser {
  readonly tenant: string;
  /** A server may keep state for each session, so no two holders share one. */
  readonly holder: string;
  /** The caller's own, which goes only to its issuer. */
  readonly token: string | undefined;
}

export interface Listing {
  readonly connection: Connection;
  readonly tools: readonly Tool[];
}

/** One configured server, with its credentials and the connections to it. */
export class ToolServer {
  readonly settings: McpServer;
  readonly #dispatcher: Agent;
  readonly #exchanged: ExchangedTokens | undefined;
  readonly #closings = new Set<Promise<void>>();
  readonly #connections = new LRUCache<string, Connection>({
    max: MAX_CONNECTIONS,
    ttl: IDLE_MS,
    ttlAutopurge: true,
    updateAgeOnGet: true,
    dispose: (connection) => {
      const closing = connection.close().finally(() => this.#closings.delete(closing));
      this.#closings.add(closing);
    },
  });

  constructor(settings: McpServer) {
    const { caFile, exchange, url } = settings;
    this.settings = settings;
    this.#exchanged = exchange && new ExchangedTokens(exchange, url);
    this.#dispatcher = new Agent({
      // Given a `ca`, Node trusts no other.
      connect: { ca: caFile && readTextFile(caFile), timeout: CONNECT_TIMEOUT_MS },
      // Each request has a deadline of its own.
      headersTimeout: 0,
      bodyTimeout: 0,
    });
  }

  hasCredentialFor({ identity: { tenant, issuer } }: Caller): boolean {
    const { tenantHeaders, exchange } = this.settings;
    if (tenantHeaders && !Object.hasOwn(tenantHeaders, tenant)) return false;
    return exchange === undefined || exchange.issuer === issuer;
  }

  /** Listing has no effect, so it is tried again if the server has forgotten its session. */
  async list(user: ServerUser, maxAgeMs: number): Promise<Listing> {
    const headers = await this.#headersFor(user);
    const key = sha256Hex(JSON.stringify([user.holder, headers]));
    const known = this.#connections.get(key);
    if (known && !known.isBroken) {
      const tools = await known.tools(maxAgeMs).catch(() => undefined);
      if (tools) return { connection: known, tools };
    }
    const current = this.#connections.get(key);
    const isReplaced = current !== undefined && current !== known;
    const connection = isReplaced
      ? current
      : new Connection(this.settings, headers, this.#dispatcher);
    this.#connections.set(key, connection);
    return { connection, tools: await connection.tools(Infinity) };
  }

  /** Lets calls in progress finish. */
  async close(): Promise<void> {
    this.#connections.clear();
    await Promise.all(this.#closings);
    await this.#dispatcher.destroy();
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
