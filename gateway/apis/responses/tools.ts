import { z } from "zod";
import { functionSchema } from "../conversation.ts";
import { byType, freeObject, listOf, optional } from "../fields.ts";
import {
  customTool,
  type Definition,
  flatNameOf,
  MAX_NAME_LENGTH,
  type ToolCatalog,
  type WantedChoice,
} from "../tool-catalog.ts";

export const SEARCH_TOOL = "tool_search";

const deferral = { defer_loading: optional(z.boolean()) };

const memberSchemas = [
  functionSchema.extend({ type: z.literal("function"), ...deferral }),
  z.object({
    type: z.literal("custom"),
    name: z.string().min(1),
    description: optional(z.string()),
    format: optional(z.object({ syntax: optional(z.string()), definition: optional(z.string()) })),
    ...deferral,
  }),
] as const;

const memberSchema = byType(memberSchemas, "function");

export const toolsSchema = listOf(
  byType(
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
    ],
    "function",
  ),
);

const referenceSchema = z.object({
  type: z.string(),
  name: optional(z.string().max(MAX_NAME_LENGTH)),
  namespace: optional(z.string()),
});

export const toolChoiceSchema = z.union(
  [
    z.enum(["auto", "none", "required"]),
    z.object({
      type: z.literal("allowed_tools"),
      mode: z.enum(["auto", "required"]),
      tools: listOf(referenceSchema),
    }),
    referenceSchema,
  ],
  "expected auto, none, required, a tool or allowed_tools",
);

type WireTool = z.output<typeof toolsSchema>[number];

/** Returns the flat names of the tools that it added. */
export function addTools(tools: readonly WireTool[], catalog: ToolCatalog): string[] {
  const definitions = tools.flatMap((tool) => definitionsOf(tool, catalog));
  for (const definition of definitions) catalog.add(definition);
  return definitions.map(flatNameOf);
}

function definitionsOf(tool: WireTool, catalog: ToolCatalog): Definition[] {
  if (tool.type === "function") {
    return [{ ...tool, kind: "function", isDeferred: tool.defer_loading }];
  }
  if (tool.type === "custom") {
    return [{ ...customTool({ ...tool, grammar: tool.format }), isDeferred: tool.defer_loading }];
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
  catalog.addHosted(tool.type === "other" ? tool.sentType : tool.type);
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
function nameIn({ type, name = "", namespace }: z.output<typeof referenceSchema>): string[] {
  if (type === "function" || type === "custom") return [flatNameOf({ name, namespace })];
  return type === "tool_search" ? [SEARCH_TOOL] : [];
}
