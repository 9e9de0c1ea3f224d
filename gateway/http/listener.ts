import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener, type HttpBindings } from "@hono/node-server";
import type { Hono } from "hono";
import { type Address, formatAddress } from "../../proto/address.ts";
import { messageOf, systemCodeOf } from "../../proto/input-error.ts";

export type App = Hono<{ Bindings: HttpBindings }>;

export interface Listener {
  readonly url: string;
  /** Ends every connection, so let replies in progress finish first. */
  close(): Promise<void>;
}

/** Longer than the 60 seconds for which load balancers commonly keep an idle connection. */
const KEEP_ALIVE_MS = 65_000;
const HEADERS_TIMEOUT_MS = 20_000;
const BACKLOG = 4096;

export async function listen(app: App, address: Address): Promise<Listener> {
  const server = createServer(
    {
      keepAliveTimeout: KEEP_ALIVE_MS,
      headersTimeout: HEADERS_TIMEOUT_MS,
      connectionsCheckingInterval: HEADERS_TIMEOUT_MS / 4,
    },
    getRequestListener(app.fetch, { overrideGlobalObjects: false }),
  );
  await once(server.listen({ ...address, backlog: BACKLOG }), "listening").catch((error) => {
    const reason = systemCodeOf(error) === "EADDRINUSE" ? "the port is in use" : messageOf(error);
    throw new Error(`cannot listen on ${formatAddress(address)}: ${reason}`);
  });
  const { port } = server.address() as AddressInfo;
  return {
    url: `http://${formatAddress({ host: address.host, port })}`,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}
