// An MCP server with one tool, over standard input and output.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";

const server = new McpServer({ name: "shop", version: "1.0.0" });
server.registerTool("stock", { description: "Says what is in stock." }, () => ({
  content: [{ type: "text", text: "Seven lanterns are in stock." }],
}));
await server.connect(new StdioServerTransport());
