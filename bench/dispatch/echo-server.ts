// The process of the MCP server behind both targets.
import { serveEcho } from "./serve-tools.ts";

serveEcho(async (params) => ({
  content: [{ type: "text", text: String(params.arguments?.text) }],
}));
