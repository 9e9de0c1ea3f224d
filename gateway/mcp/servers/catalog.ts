import { isDeepStrictEqual } from "node:util";
import type { Tool } from "@modelcontextprotocol/server";
import type { Config } from "../../../proto/config/config.ts";
import type { Signal } from "../../core/cancellation.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { Logger } from "../../core/log.ts";
import type { Caller } from "../../identity/caller.ts";
import { credentialOf } from "../../identity/keyring.ts";
import { joinName, mayUseTool } from "../tool-names.ts";
import type { Outage } from "./availability.ts";
import type { Connection } from "./connection.ts";
import { definitionOf, digestOfTool, type Lock, type PinnedServer, readLock } from "./lock-file.ts";
import { ToolServer } from "./tool-server.ts";

const MAX_LOGGED_NAMES = 20;
const MAX_LOGGED_NAME_LENGTH = 128;

/** A request that needs a server. Its connection stays open until `signal` aborts. */
export interface Asker {
  readonly caller: Caller;
  readonly headers: RequestHeaders;
  readonly signal: Signal;
}

export interface VerifiedTools {
  readonly connection: Connection;
  /** By the server's own name for each. Only those that are as the lock file has them. */
  readonly tools: ReadonlyMap<string, Tool>;
}

/** The configured servers, and which of their tools are as they were pinned. */
export class Catalog {
  #servers = new Map<string, ToolServer>();
  #lock: Lock = new Map();
  #verified = new WeakMap<readonly Tool[], Map<string, Tool>>();
  readonly #withdrawn = new Map<string, readonly string[]>();
  readonly #malformed = new Map<string, readonly string[]>();
  readonly #log: Logger;
  readonly #onWithdrawn: (server: string, count: number) => void;

  constructor(log: Logger, onWithdrawn: (server: string, count: number) => void) {
    this.#log = log;
    this.#onWithdrawn = onWithdrawn;
  }

  /** Throws, and changes nothing, if a file cannot be read. */
  update({ mcpServers, mcp }: Config): void {
    const lock = readLock(mcp.lockFile);
    const servers = new Map(
      Object.entries(mcpServers).map(([name, settings]) => {
        const old = this.#servers.get(name);
        const isSame = isDeepStrictEqual(old?.settings, settings) && !settings.caFile;
        return [name, old && isSame ? old : new ToolServer(settings)];
      }),
    );
    for (const [name, old] of this.#servers) {
      if (servers.get(name) !== old) void old.close();
      const isAsBefore =
        servers.has(name) && isDeepStrictEqual(lock.get(name), this.#lock.get(name));
      if (!isAsBefore) this.#noteWithdrawn(name, []);
    }
    [this.#servers, this.#lock, this.#verified] = [servers, lock, new WeakMap()];
  }

  /** Of every pinned tool, as callers know it. */
  get names(): string[] {
    return [...this.#servers.keys()].flatMap((server) => this.#namesOn(server));
  }

  server(name: string): ToolServer | undefined {
    return this.#servers.get(name);
  }

  /** Nothing if the server has moved since it was pinned. */
  pinned(name: string): PinnedServer | undefined {
    const pinned = this.#lock.get(name);
    return pinned?.url === this.#servers.get(name)?.settings.url ? pinned : undefined;
  }

  /** The servers that could have a tool for this caller. */
  serversFor(caller: Caller): string[] {
    return [...this.#servers]
      .filter(([, server]) => server.hasCredentialFor(caller))
      .map(([name]) => name)
      .filter((name) => this.#namesOn(name).some((tool) => mayUseTool(caller, tool)));
  }

  /** A server that is not pinned at its URL is sent nothing, not even its credential. */
  async toolsOn(
    name: string,
    { caller, headers, signal }: Asker,
    isFresh: boolean,
  ): Promise<VerifiedTools | undefined> {
    const [server, pinned] = [this.#servers.get(name), this.pinned(name)];
    if (server === undefined) return undefined;
    if (pinned === undefined) {
      this.#noteWithdrawn(name, Object.keys(this.#lock.get(name)?.tools ?? {}));
      return undefined;
    }
    const holder = JSON.stringify([caller.principal, caller.service]);
    const user = { tenant: caller.identity.tenant, holder, token: credentialOf(headers), signal };
    const listing = await server.list(user, isFresh ? 0 : server.settings.listTtlMs);
    const tools = this.#verified.get(listing.tools) ?? this.#verify(name, listing.tools, pinned);
    this.#verified.set(listing.tools, tools);
    this.#noteMalformed(name, listing.malformedNames);
    return { connection: listing.connection, tools };
  }

  /** Those that are down now, of all the pinned servers or of the one at `url`. */
  async outages(url?: string): Promise<(Outage & { readonly server: string })[]> {
    const checks = [...this.#servers]
      .filter(([name, { settings }]) => this.pinned(name) && settings.url === (url ?? settings.url))
      .map(async ([server, { availability }]) => {
        const outage = await availability.check();
        return outage ? [{ server, ...outage }] : [];
      });
    return (await Promise.all(checks)).flat();
  }

  async close(): Promise<void> {
    await Promise.all(Array.from(this.#servers.values(), (server) => server.close()));
  }

  #namesOn(server: string): string[] {
    return Object.keys(this.#lock.get(server)?.tools ?? {}).map((tool) => joinName(server, tool));
  }

  #verify(server: string, tools: readonly Tool[], pinned: PinnedServer): Map<string, Tool> {
    const differing = tools.filter(
      (tool) => pinned.tools[tool.name]?.sha256 !== digestOfTool(tool),
    );
    const withdrawn = new Set(differing.map(({ name }) => name));
    this.#noteWithdrawn(server, [...withdrawn]);
    const sound = tools.filter(({ name }) => !withdrawn.has(name));
    return new Map(sound.map((tool) => [tool.name, definitionOf(tool)]));
  }

  #noteWithdrawn(server: string, names: readonly string[]): void {
    const isNews = !isDeepStrictEqual(names, this.#withdrawn.get(server));
    this.#withdrawn.set(server, names);
    this.#onWithdrawn(server, names.length);
    if (!isNews || names.length === 0) return;
    const tools = loggable(names);
    this.#log.error({ server, tools }, "tools that differ from the lock file are withdrawn");
  }

  #noteMalformed(server: string, names: readonly string[]): void {
    const tools = loggable(names);
    if (tools.length === 0 || isDeepStrictEqual(tools, this.#malformed.get(server))) return;
    this.#malformed.set(server, tools);
    this.#log.warn({ server, tools }, "tools whose definitions are not valid MCP are left out");
  }
}

function loggable(names: readonly string[]): string[] {
  return names.slice(0, MAX_LOGGED_NAMES).map((name) => name.slice(0, MAX_LOGGED_NAME_LENGTH));
}
