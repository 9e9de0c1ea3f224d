import { z } from "zod";
import { functionSchema } from "../conversation.ts";
import { byType, freeObject, listOf, optional } from "../fields.ts";
import {
  customTool,
  type Definition,
  describedWith,
  flatNameOf,
  MAX_NAME_LENGTH,
  type ToolCatalog,
  type WantedChoice,
} from "../tool-catalog.ts";

export const SEARCH_TOOL = "tool_search";

const offering = {
  defer_loading: optional(z.boolean()),
  allowed_callers: optional(listOf(z.string())),
};

const memberSchemas = [
  functionSchema.extend({
    type: z.literal("function"),
    output_schema: optional(freeObject),
    ...offering,
  }),
  z.object({
    type: z.literal("custom"),
    name: z.string().min(1),
    description: optional(z.string()),
    format: optional(z.object({ syntax: optional(z.string()), definition: optional(z.string()) })),
    ...offering,
  }),
] as const;

const memberSchema = byType(memberSchemas, "function");

const toolSchema = byType(
  [
    ...memberSchemas,
    z.object({
      type: z.literal("namespace"),
      name: z.string().min(1),
      description: optional(z.string()),
      tools: listOf(memberSchema),
    }),
    z.object({
      type: z.literal("tool_search"),
      execution: optional(z.string()),
      description: optional(z.string()),
      parameters: optional(freeObject),
    }),
    z.looseObject({ type: z.literal("web_search") }),
  ],
  "function",
);

export const toolsSchema = listOf(toolSchema);

const referenceSchema = z.object({
  type: z.string(),
  name: optional(z.string().max(MAX_NAME_LENGTH)),
  namespace: optional(z.string()),
});

const entriesSchema = optional(
  listOf(z.object({ definition: optional(toolSchema), reference: optional(referenceSchema) })),
);

export const toolUpdateSchema = z.object({
  add: entriesSchema,
  remove: optional(listOf(referenceSchema)),
  replace: entriesSchema,
});

export const toolChoiceSchema = z.union(
  [
    z.enum(["auto", "none", "required"]),
    z.object({
      type: z.literal("allowed_tools"),
      mode: z.enum(["auto", "required"]),
      // Clients often give the whole definition again, where only its name is needed.
      tools: listOf(referenceSchema.loose()),
    }),
    referenceSchema,
  ],
  "expected auto, none, required, a tool or allowed_tools",
);

type WireTool = z.output<typeof toolSchema>;
type Reference = z.output<typeof referenceSchema>;

/** Returns the flat names of the tools that it added. */
export function addTools(tools: readonly WireTool[], catalog: ToolCatalog): string[] {
  const definitions = tools.flatMap((tool) => definitionsOf(tool, catalog));
  for (const definition of definitions) catalog.add(definition);
  return definitions.map(flatNameOf);
}

export function updateTools(
  { add = [], remove = [], replace }: z.output<typeof toolUpdateSchema>,
  catalog: ToolCatalog,
): void {
  const namesOf = (reference: Reference): string[] =>
    reference.type === "namespace" ? catalog.namesIn(reference.name ?? "") : nameIn(reference);
  for (const name of replace ? catalog.namesIn() : remove.flatMap(namesOf)) catalog.withdraw(name);
  for (const { definition, reference } of [...(replace ?? []), ...add]) {
    if (definition) addTools([definition], catalog);
    for (const name of reference ? namesOf(reference) : []) catalog.load(name);
  }
}

function definitionsOf(tool: WireTool, catalog: ToolCatalog): Definition[] {
  if (tool.type === "function") {
    const { defer_loading: isDeferred, allowed_callers: callers, output_schema: output } = tool;
    const description = describedWith(tool.description, "The schema of its output", output);
    return [{ ...tool, kind: "function", description, isDeferred, callers }];
  }
  if (tool.type === "custom") {
    const { defer_loading: isDeferred, allowed_callers: callers } = tool;
    return [{ ...customTool({ ...tool, grammar: tool.format }), isDeferred, callers }];
  }
  if (tool.type === "namespace") {
    const members = tool.tools.flatMap((member) => definitionsOf(member, catalog));
    // A namespace's own description can be long, so only its first tool carries it.
    return members.map((member, index) => {
      const texts = [index === 0 && tool.description, member.description].filter(Boolean);
      return { ...member, namespace: tool.name, description: texts.join("\n\n") || undefined };
    });
  }
  if (tool.type === "tool_search" && tool.execution === "client") {
    const { description, parameters } = tool;
    return [{ kind: "search", name: SEARCH_TOOL, description, parameters }];
  }
  // Deferred tools are all offered in place of a hosted search for them. Codex adds its web search,
  // which has this field, to every request, whatever the provider.
  const isNeedless = tool.type === "tool_search" || "external_web_access" in tool;
  if (isNeedless) catalog.skipHosted(tool.type);
  else catalog.addHosted(tool.type === "other" ? tool.sentType : tool.type);
  return [];
}

export function choiceOf(
  choice: z.output<typeof toolChoiceSchema> | undefined,
  catalog: ToolCatalog,
): WantedChoice | undefined {
  if (typeof choice !== "object") return choice;
  if (!("mode" in choice)) {
    const [name] = nameIn(choice);
    return name === undefined ? "hosted" : { name };
  }
  const spaces = choice.tools.filter(({ type }) => type === "namespace").map(({ name }) => name);
  const allowedSpaces = new Set(spaces);
  const members = [...catalog.clientTools()]
    .filter(([, { namespace }]) => namespace && allowedSpaces.has(namespace))
    .map(([flatName]) => flatName);
  return { mode: choice.mode, among: [...choice.tools.flatMap(nameIn), ...members] };
}

/** Nothing for a tool that the client does not run. */
function nameIn({ type, name = "", namespace }: Reference): string[] {
  if (type === "function" || type === "custom") return [flatNameOf({ name, namespace })];
  return type === "tool_search" ? [SEARCH_TOOL] : [];
}
