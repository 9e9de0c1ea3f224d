import { askModel } from "../pipeline/ask-model.ts";
import type { Deployment } from "./deployment.ts";

/** Tool dispatch and the MCP SDK are loaded here, and only for a config that has `mcpServers`. */
export async function openBroker(deployment: Deployment): Promise<void> {
  if (Object.keys(deployment.config.mcpServers).length === 0) return;
  const { Broker } = await import("../mcp/broker.ts");
  deployment.broker = new Broker({
    latest: deployment,
    secret: deployment.secret,
    limits: deployment.limits,
    clock: deployment.clock,
    log: deployment.log,
    rates: deployment.resources.rates,
    state: deployment.state,
    records: deployment.records,
    sessions: deployment.sessions,
    stores: deployment.stores,
    endorsements: deployment.endorsements,
    decisions: deployment.decisions,
    metrics: deployment.metrics,
    askModel: (body, outer) => askModel(body, outer, deployment),
  });
}
