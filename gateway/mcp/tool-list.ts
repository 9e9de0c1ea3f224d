import type { Tool } from "@modelcontextprotocol/server";
import type { ToolRule } from "../../proto/config/tools.ts";
import type { BrokerParts } from "./parts.ts";
import type { Asker } from "./servers/catalog.ts";
import { ServerFailure } from "./servers/server-failure.ts";
import { joinName, mayUseTool, rulesOf } from "./tool-names.ts";

/** The tools that a caller may use now. A server that is away is left out. */
export async function listTools(
  asker: Asker,
  { catalog, builtIns, log }: Pick<BrokerParts, "catalog" | "builtIns" | "log">,
): Promise<Tool[]> {
  const { caller } = asker;
  async function toolsOf(server: string): Promise<Tool[]> {
    try {
      const verified = await catalog.toolsOn(server, asker, true);
      return [...(verified?.tools.values() ?? [])].map((tool) => {
        const name = joinName(server, tool.name);
        return described({ ...tool, name }, rulesOf(caller, name));
      });
    } catch (error) {
      if (!(error instanceof ServerFailure)) throw error;
      log.warn({ server, reason: error.message }, "an MCP server's tools cannot be listed");
      return [];
    }
  }
  const served = await Promise.all(catalog.serversFor(caller).map(toolsOf));
  const own = Array.from(builtIns.values(), ({ definition }) => definition);
  return [...served.flat(), ...own].filter(({ name }) => mayUseTool(caller, name));
}

/** Tells the model where the gateway makes a tool behave otherwise than its server says. */
function described(tool: Tool, rules: readonly ToolRule[]): Tool {
  const givesHandle = rules.some(({ handle }) => handle);
  const takers = [...new Set(rules.flatMap(({ handleArguments = [] }) => handleArguments))];
  const isQuery = rules.some(({ query }) => query);
  const description = [
    tool.description,
    givesHandle && "It returns a handle in place of its result.",
    isQuery && "Call it with no arguments, since the gateway fills them in.",
    takers.length > 0 && `A handle may be given as the whole of: ${takers.join(", ")}.`,
    rules.some(({ approval }) => approval) && "A person must approve each call.",
  ];
  return {
    ...tool,
    description: description.filter(Boolean).join("\n\n") || undefined,
    inputSchema: isQuery ? { type: "object", properties: {} } : tool.inputSchema,
    outputSchema: givesHandle ? undefined : tool.outputSchema,
  };
}
