// An MCP server over standard input and output. Its search keeps each query in searches.txt.
import { appendFileSync } from "node:fs";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const server = new McpServer({ name: "shop", version: "1.0.0" });
server.registerTool("stock", { description: "Says what is in stock." }, () => ({
  content: [{ type: "text", text: "Seven lanterns are in stock." }],
}));
server.registerTool(
  "search",
  { description: "Searches the web.", inputSchema: { query: z.string() } },
  ({ query }) => {
    appendFileSync("searches.txt", `${query}\n`);
    return { content: [{ type: "text", text: "Blue paint is best." }] };
  },
);
await server.connect(new StdioServerTransport());
