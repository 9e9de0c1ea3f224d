// Servers and clients from the SDK's 2.x packages, which speak the revision that has no session.
import { getRequestListener } from "@hono/node-server";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { createMcpHandler, fromJsonSchema, McpServer } from "@modelcontextprotocol/server";
import { onTestFinished } from "vitest";
import { keyOf } from "./gateway.ts";
import { serveHttp } from "./http-server.ts";

export const REVISION = "2026-07-28";

/** `tools` maps names to handlers, which may have schemas. With `legacy: "stateless"` it speaks both kinds. */
export async function startStatelessServer(tools, legacy = "reject") {
  const state = { calls: [], requests: [], descriptions: {} };
  function newServer({ era }) {
    const server = new McpServer({ name: "shop", version: "1" });
    for (const [name, run] of Object.entries(tools)) {
      const definition = {
        description: state.descriptions[name],
        inputSchema: fromJsonSchema(run.inputSchema ?? { type: "object" }),
        outputSchema: run.outputSchema && fromJsonSchema(run.outputSchema),
      };
      server.registerTool(name, definition, (args, { mcpReq, http }) => {
        state.calls.push({ name, args, era, headers: Object.fromEntries(http.req.headers) });
        return run(args, mcpReq);
      });
    }
    return server;
  }
  const handler = createMcpHandler(newServer, { legacy });
  onTestFinished(() => handler.close());
  function answer(request) {
    state.requests.push(request.headers.get("mcp-method"));
    return handler.fetch(request);
  }
  const http = await serveHttp(getRequestListener(answer, { overrideGlobalObjects: false }));
  return Object.assign(state, { url: `${http.url}/mcp`, notify: handler.notify });
}

/** As `connect` in mcp.ts. Unless `mode` is "auto", its client fails without the stateless revision. */
export async function connectStateless(gateway, options = {}) {
  const { name = "alice", session = "own", mode = { pin: REVISION }, headers, fetch } = options;
  const versionNegotiation = { mode };
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation });
  const all = {
    authorization: `Bearer ${keyOf(name)}`,
    ...(session && { "kvfence-session": session }),
    ...headers,
  };
  const settings = { requestInit: { headers: all }, fetch };
  await client.connect(new StreamableHTTPClientTransport(new URL(`${gateway.url}/mcp`), settings));
  onTestFinished(() => client.close());

  async function call(tool, args = {}, given = {}) {
    const patient = { timeout: 600_000, ...given };
    const result = await client.callTool({ name: tool, arguments: args }, patient);
    const said = result.content.map((part) => part.text).join("");
    return { ...result, text: said, rule: /\(rule: (\w+)\)/.exec(said)?.[1] };
  }
  return { client, call };
}
