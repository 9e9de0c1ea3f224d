import { type JSONRPCMessage, specTypeSchemas, type Tool } from "@modelcontextprotocol/server";
import { z } from "zod";
import { isJsonObject } from "../../../proto/support/json.ts";

/** The SDK would refuse a whole page for one tool, so the tools go past it under another name. */
export function setToolsAside(message: JSONRPCMessage): void {
  if (!("result" in message) || !Array.isArray(message.result.tools)) return;
  Object.assign(message.result, { tools: [], uncheckedTools: message.result.tools });
}

export const toolPageSchema = z.object({
  uncheckedTools: z.array(z.unknown()),
  nextCursor: z.string().optional(),
});

/** Clients of the earlier revisions refuse a whole list if an object's schema is not like this. */
const objectSchema = z.object({
  properties: z.record(z.string(), z.looseObject({})).optional(),
  required: z.array(z.string()).optional(),
});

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
    const parsed = specTypeSchemas.Tool["~standard"].validate({
      ...fields,
      inputSchema: withObjectProperties(fields.inputSchema),
      outputSchema: withObjectProperties(fields.outputSchema),
    });
    if (!parsed.issues && suitsEveryClient(parsed.value)) tools.push(parsed.value);
    else malformedNames.push(typeof fields.name === "string" ? fields.name : "");
  }
  return { tools, malformedNames };
}

function suitsEveryClient({ inputSchema, outputSchema }: Tool): boolean {
  return [inputSchema, outputSchema].every(
    (schema) => schema?.type !== "object" || objectSchema.safeParse(schema).success,
  );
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
