import { z } from "zod";
import { functionSchema } from "../conversation.ts";
import { byType, invalid, listOf, optional } from "../fields.ts";
import { customTool, type ToolCatalog, type WantedChoice } from "../tool-catalog.ts";

const named = z.object({ name: z.string() });

const customSchema = z.object({
  name: z.string().min(1),
  description: optional(z.string()),
  format: optional(
    z.object({ grammar: optional(z.object({ syntax: z.string(), definition: z.string() })) }),
  ),
});

const toolSchema = byType([
  z.object({ type: z.literal("function"), function: functionSchema }),
  z.object({ type: z.literal("custom"), custom: customSchema }),
]);

/** Clients often give the whole definition again, where only its name is needed. */
const namedAgain = named.loose();

const referenceSchema = z.union(
  [z.object({ function: namedAgain }), z.object({ custom: namedAgain }), named],
  "expected a tool's name",
);

const toolChoiceSchema = z.union(
  [
    z.enum(["auto", "none", "required"]),
    z.object({ function: namedAgain }),
    z.object({ custom: namedAgain }),
    z.object({
      allowed_tools: z.object({
        mode: z.enum(["auto", "required"]),
        tools: listOf(referenceSchema),
      }),
    }),
  ],
  "expected auto, none, required, a tool or allowed_tools",
);

export const toolFields = z.object({
  tools: optional(listOf(toolSchema)),
  tool_choice: optional(toolChoiceSchema),
  parallel_tool_calls: optional(z.boolean()),
  // The older form of the first two.
  functions: optional(listOf(functionSchema)),
  function_call: optional(z.union([z.enum(["auto", "none"]), named], "expected a function")),
});

type ToolFields = z.output<typeof toolFields>;

export function usesOlderForm({ tools, functions }: ToolFields): boolean {
  return !tools?.length && Boolean(functions?.length);
}

export function addTools({ tools = [], functions = [] }: ToolFields, catalog: ToolCatalog): void {
  for (const tool of functions) catalog.add({ kind: "function", ...tool });
  for (const tool of tools) {
    if (tool.type === "function") catalog.add({ kind: "function", ...tool.function });
    else if (tool.type === "other") catalog.addHosted(tool.sentType);
    else catalog.add(customTool({ ...tool.custom, grammar: tool.custom.format?.grammar }));
  }
}

export function choiceOf({ tool_choice, function_call }: ToolFields): WantedChoice | undefined {
  if (tool_choice && function_call && tool_choice !== function_call) {
    throw invalid("function_call", "cannot go with tool_choice");
  }
  if (typeof tool_choice !== "object") return tool_choice ?? function_call;
  if ("function" in tool_choice) return tool_choice.function;
  if ("custom" in tool_choice) return tool_choice.custom;
  const { mode, tools } = tool_choice.allowed_tools;
  return { mode, among: tools.map(nameIn) };
}

function nameIn(reference: z.output<typeof referenceSchema>): string {
  if ("function" in reference) return reference.function.name;
  return "custom" in reference ? reference.custom.name : reference.name;
}
