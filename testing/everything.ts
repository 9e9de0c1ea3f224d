import { createServer } from "@modelcontextprotocol/server-everything/dist/server/index.js";
import { onTestFinished } from "vitest";
import { serveMcp } from "./mcp.ts";

/** The protocol's reference server. Its own command would listen on every interface. */
export function startEverything() {
  return serveMcp(() => {
    const { server, cleanup } = createServer();
    onTestFinished(() => cleanup());
    return server;
  });
}
