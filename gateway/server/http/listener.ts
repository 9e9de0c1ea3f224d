import { once } from "node:events";
import { createServer } from "node:http";
import { createServer as createTlsServer, Server as TlsServer } from "node:https";
import type { AddressInfo, Server, Socket } from "node:net";
import type { Hono } from "hono";
import type { Limits } from "../../../proto/config/limits.ts";
import type { TlsFiles } from "../../../proto/config/schema.ts";
import { type Address, formatAddress } from "../../../proto/input/address.ts";
import { messageOf, systemCodeOf } from "../../../proto/input/input-error.ts";
import { readTextFile } from "../../../proto/input/text-file.ts";
import type { Commons } from "../../limits/commons.ts";
import { listenerOf, type NodeEnv } from "./node-listener.ts";
import { shareConnections } from "./shared-connections.ts";

interface Binding {
  readonly listen: Address;
  readonly tls?: TlsFiles;
  /** For a port that several threads serve. */
  readonly commons?: Commons;
  /** Another thread has bound the address, and this is a copy of its socket. */
  readonly socket?: Server;
}

export interface Listener {
  readonly url: string;
  readonly descriptor: number;
  /** For new connections. It does nothing on a listener that started without TLS. */
  renewCertificate(files: TlsFiles | undefined): void;
  /** Ends every connection, so let replies in progress finish first. */
  close(): Promise<void>;
}

/** Longer than the 60 seconds for which load balancers commonly keep an idle connection. */
const KEEP_ALIVE_MS = 65_000;
const BACKLOG = 4096;
/** Connections beyond those of the requests that can be running or queued. */
const SPARE_CONNECTIONS = 16_384;

export async function listen(
  app: Hono<NodeEnv>,
  { listen: address, tls, commons, socket }: Binding,
  limits: Limits,
): Promise<Listener> {
  const { headersTimeoutMs, maxQueueWaitMs, bodyTimeoutMs } = limits;
  const options = {
    keepAliveTimeout: KEEP_ALIVE_MS,
    headersTimeout: headersTimeoutMs,
    // Ends the upload of a request that has already been refused.
    requestTimeout: 2 * (headersTimeoutMs + maxQueueWaitMs + bodyTimeoutMs),
    connectionsCheckingInterval: Math.ceil(headersTimeoutMs / 4),
  };
  const handler = listenerOf(app);
  const server = tls
    ? createTlsServer(
        { ...options, ...keyPairOf(tls), handshakeTimeout: headersTimeoutMs },
        handler,
      )
    : createServer(options, handler);
  // As many can wait for a seat on a model as can run.
  server.maxConnections = 2 * limits.maxRequests + limits.maxQueuedRequests + SPARE_CONNECTIONS;
  const sockets = socketsOf(server);
  if (commons && commons.threadCount > 1) shareConnections(server, sockets, commons);

  if (socket) server.listen(socket, BACKLOG);
  else server.listen({ ...address, backlog: BACKLOG });
  await once(server, "listening").catch((error) => {
    const reason = systemCodeOf(error) === "EADDRINUSE" ? "the port is in use" : messageOf(error);
    throw new Error(`cannot listen on ${formatAddress(address)}: ${reason}`);
  });
  const { port } = server.address() as AddressInfo;
  return {
    url: `${tls ? "https" : "http"}://${formatAddress({ host: address.host, port })}`,
    // Node has no public way to ask for it.
    descriptor: Reflect.get(server, "_handle").fd,
    renewCertificate(files) {
      if (files && server instanceof TlsServer) server.setSecureContext(keyPairOf(files));
    },
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        for (const socket of sockets) socket.destroy();
      }),
  };
}

/** `closeAllConnections` misses those still in a TLS handshake, which would hold up a shutdown. */
function socketsOf(server: Server): ReadonlySet<Socket> {
  const sockets = new Set<Socket>();
  server.on("connection", (socket) => {
    sockets.add(socket.on("close", () => sockets.delete(socket)));
  });
  return sockets;
}

function keyPairOf({ certFile, keyFile }: TlsFiles): { cert: string; key: string } {
  return { cert: readTextFile(certFile), key: readTextFile(keyFile) };
}
