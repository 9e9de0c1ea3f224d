import { PaginatedResultSchema, type Tool, ToolSchema } from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";
import { isJsonObject } from "../../../proto/support/json.ts";

/** The SDK's own schema would refuse a whole page for one tool. */
export const toolPageSchema = PaginatedResultSchema.extend({ tools: z.array(z.unknown()) });

export interface ToolList {
  readonly tools: readonly Tool[];
  /** Of the tools that are left out, since MCP does not allow their definitions. */
  readonly malformedNames: readonly string[];
}

export function toolListOf(listed: readonly unknown[]): ToolList {
  const tools: Tool[] = [];
  const malformedNames: string[] = [];
  for (const given of listed) {
    const fields = isJsonObject(given) ? given : {};
    const tool = ToolSchema.safeParse({
      ...fields,
      inputSchema: withObjectProperties(fields.inputSchema),
      outputSchema: withObjectProperties(fields.outputSchema),
    }).data;
    if (tool) tools.push(tool);
    else malformedNames.push(typeof fields.name === "string" ? fields.name : "");
  }
  return { tools, malformedNames };
}

/** JSON Schema allows `true` and `false` as a property's schema, but clients built on the SDK do not. */
function withObjectProperties(schema: unknown): unknown {
  if (!isJsonObject(schema) || !isJsonObject(schema.properties)) return schema;
  const properties = Object.entries(schema.properties).map(([name, value]) => {
    if (typeof value !== "boolean") return [name, value];
    return [name, value ? {} : { not: {} }];
  });
  return { ...schema, properties: Object.fromEntries(properties) };
}
