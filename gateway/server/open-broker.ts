import { innerChat } from "../pipeline/inner-chat.ts";
import type { Deployment } from "./deployment.ts";
import { generationPartsOf, recordGeneration } from "./generation-parts.ts";

/** Tool dispatch and the MCP SDK are loaded here, and only for a config that has `mcpServers`. */
export async function openBroker(deployment: Deployment): Promise<void> {
  if (Object.keys(deployment.config.mcpServers).length === 0) return;
  const { Broker } = await import("../mcp/broker.ts");
  const broker = new Broker(deployment, (body, exchange) =>
    innerChat(body, exchange, generationPartsOf(deployment), (record) =>
      recordGeneration(record, deployment),
    ),
  );
  deployment.broker = broker;
}
