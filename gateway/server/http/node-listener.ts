import type { RequestListener } from "node:http";
import { getRequestListener, type HttpBindings } from "@hono/node-server";
import type { Hono } from "hono";

export type NodeEnv = { Bindings: HttpBindings };

/** Hands Node's requests to a Hono app, whose handlers read each body from Node's own request. */
export function listenerOf(app: Hono<NodeEnv>): RequestListener {
  return (incoming, outgoing) => {
    const listener = getRequestListener(app.fetch, {
      hostname: "gateway",
      // The MCP SDK and undici need Node's own Request and Response.
      overrideGlobalObjects: false,
      // It would cut off a refused upload before a slow sender had read the refusal.
      autoCleanupIncoming: false,
      // A target that is no URL is refused like any other that has no route.
      errorHandler: () => app.request("/", undefined, { incoming, outgoing }),
    });
    // No route depends on Host, and the adapter would refuse some that are valid, such as [0::1].
    const { host } = incoming.headers;
    incoming.headers.host = undefined;
    void listener(incoming, outgoing);
    incoming.headers.host = host;
  };
}
