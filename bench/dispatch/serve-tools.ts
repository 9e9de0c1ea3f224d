import { randomUUID } from "node:crypto";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import {
  type CallToolRequest,
  CallToolRequestSchema,
  ListToolsRequestSchema,
  type Result,
} from "@modelcontextprotocol/sdk/types.js";
import { serveParent } from "../overhead/child-server.ts";

/** Serves one tool in the SDK's cheapest way, with a server that lasts for its session. */
export function serveEcho(call: (params: CallToolRequest["params"]) => Promise<Result>): void {
  const sessions = new Map<unknown, StreamableHTTPServerTransport>();

  async function newSession(): Promise<StreamableHTTPServerTransport> {
    const server = new Server({ name: "echo", version: "1" }, { capabilities: { tools: {} } });
    const tools = [{ name: "echo", inputSchema: { type: "object" } }];
    server.setRequestHandler(ListToolsRequestSchema, () => ({ tools }));
    server.setRequestHandler(CallToolRequestSchema, ({ params }) => call(params));
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id): void => void sessions.set(id, transport),
    });
    await server.connect(transport);
    return transport;
  }

  serveParent(0, async (_path, body, response) => {
    const transport = sessions.get(response.req.headers["mcp-session-id"]) ?? (await newSession());
    const message = body.length > 0 ? JSON.parse(body.toString()) : undefined;
    await transport.handleRequest(response.req, response, message);
  });
}
