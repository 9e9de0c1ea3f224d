// The baseline's process: the SDK's server joined to its client, with no check of any kind.

import { setMaxListeners } from "node:events";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { serveEcho } from "./serve-tools.ts";

// The SDK hands one signal to every fetch, and Node would warn of its listeners.
setMaxListeners(0);

const client = new Client({ name: "relay", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2] ?? "")));
serveEcho((params) => client.callTool(params));
