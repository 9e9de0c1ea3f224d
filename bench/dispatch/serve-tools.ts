import { randomUUID } from "node:crypto";
import { getRequestListener } from "@hono/node-server";
import {
  type CallToolRequest,
  type CallToolResult,
  Server,
  WebStandardStreamableHTTPServerTransport as Transport,
} from "@modelcontextprotocol/server";
import { serveParent } from "../overhead/child-server.ts";

/** Serves one tool in the SDK's cheapest way, with a server that lasts for its session. */
export function serveEcho(
  call: (params: CallToolRequest["params"]) => Promise<CallToolResult>,
): void {
  const sessions = new Map<unknown, Transport>();

  async function newSession(): Promise<Transport> {
    const server = new Server({ name: "echo", version: "1" }, { capabilities: { tools: {} } });
    const tools = [{ name: "echo", inputSchema: { type: "object" as const } }];
    server.setRequestHandler("tools/list", () => ({ tools }));
    server.setRequestHandler("tools/call", ({ params }) => call(params));
    const transport = new Transport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id): void => void sessions.set(id, transport),
    });
    await server.connect(transport);
    return transport;
  }

  serveParent(0, async (_path, body, response) => {
    const transport = sessions.get(response.req.headers["mcp-session-id"]) ?? (await newSession());
    const parsedBody = body.length > 0 ? JSON.parse(body.toString()) : undefined;
    const answer = (request: Request): Promise<Response> =>
      transport.handleRequest(request, { parsedBody });
    await getRequestListener(answer, { overrideGlobalObjects: false })(response.req, response);
  });
}
