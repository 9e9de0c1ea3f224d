import { once } from "node:events";
import type { Server as HttpServer } from "node:http";
import type { AddressInfo } from "node:net";
import { serve } from "@hono/node-server";
import { createMcpHandler, Server, type Tool } from "@modelcontextprotocol/server";
import { Hono } from "hono";
import { randomKey } from "../gateway-process.ts";
import { LOOPBACK } from "../server-program.ts";
import type { Call } from "./calls.ts";
import type { Completion, Model } from "./chat.ts";
import { isOn } from "./team-config.ts";
import { propertiesOf, type TrialFile } from "./trial-file.ts";

/** What is behind the gateway for the run in progress. */
export interface Backend {
  readonly model: Model;
  runTool(call: Call): string;
}

export interface MockServer {
  /** For the models. Each tool server is at `/mcp/NAME` below it. */
  readonly url: string;
  stop(): Promise<void>;
}

export function definitionsOf({ tools }: TrialFile): Tool[] {
  return Object.entries(tools).map(([name, tool]) => ({
    name,
    description: tool.description,
    inputSchema: { type: "object", properties: propertiesOf(tool) } as Tool["inputSchema"],
  }));
}

export async function startMockServer(
  trial: TrialFile,
  servers: readonly string[],
  backend: () => Backend,
): Promise<MockServer> {
  // It relays to a model that may cost money, so others on this machine must not find its routes.
  const root = `/${randomKey()}`;
  const app = new Hono().basePath(root);
  app.onError((_error, context) => context.body(null, 400));
  app.post("/v1/chat/completions", async (context) => {
    const { model } = backend();
    return context.body(streamOf(await model(await context.req.json())));
  });
  for (const name of servers) {
    const handler = createMcpHandler(() => toolServer(name, trial, backend));
    app.all(`/mcp/${name}`, (context) => handler.fetch(context.req.raw));
  }
  const options = { fetch: app.fetch, hostname: LOOPBACK, port: 0, overrideGlobalObjects: false };
  const http = serve(options) as HttpServer;
  await once(http, "listening");
  return {
    url: `http://${LOOPBACK}:${(http.address() as AddressInfo).port}${root}`,
    stop: async () => http.close().closeAllConnections(),
  };
}

function toolServer(name: string, trial: TrialFile, backend: () => Backend): Server {
  const prefix = `${name}__`;
  const server = new Server({ name, version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", () => ({
    tools: definitionsOf(trial)
      .filter((tool) => isOn(name, tool.name))
      .map((tool) => ({ ...tool, name: tool.name.slice(prefix.length) })),
  }));
  server.setRequestHandler("tools/call", ({ params }) => {
    const text = backend().runTool({ tool: prefix + params.name, args: params.arguments ?? {} });
    return { content: [{ type: "text", text }] };
  });
  return server;
}

function streamOf({ choices: [{ message, finish_reason }], usage }: Completion): string {
  const calls = message.tool_calls?.map((call, index) => ({ ...call, index }));
  const delta = { content: message.content, tool_calls: calls };
  const chunk = { choices: [{ index: 0, delta, finish_reason: finish_reason ?? "stop" }], usage };
  return `data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`;
}
