import { z } from "zod";
import { functionSchema } from "../conversation.ts";
import { byType, freeObject, listOf, optional } from "../fields.ts";
import { describedWith, type ToolCatalog, type WantedChoice } from "../tool-catalog.ts";

export const toolSchema = byType(
  [
    functionSchema.omit({ parameters: true }).extend({
      type: z.literal("custom"),
      input_schema: optional(freeObject),
      defer_loading: optional(z.boolean()),
      input_examples: optional(listOf(freeObject)),
      allowed_callers: optional(listOf(z.string())),
    }),
  ],
  "custom",
);

const parallelField = { disable_parallel_tool_use: optional(z.boolean()) };

export const toolChoiceSchema = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal(["auto", "any", "none"]), ...parallelField }),
    z.object({ type: z.literal("tool"), name: z.string(), ...parallelField }),
  ],
  "expected auto, any, none or tool",
);

export function addTool(tool: z.output<typeof toolSchema>, catalog: ToolCatalog): void {
  if (tool.type === "other") {
    // Anthropic's own search was the only way to the deferred tools, so all are offered in its place.
    const isSearch = tool.sentType.startsWith("tool_search");
    catalog.offersDeferred ||= isSearch;
    if (isSearch) catalog.skipHosted(tool.sentType);
    else catalog.addHosted(tool.sentType);
    return;
  }
  const { input_schema: parameters, defer_loading: isDeferred, allowed_callers: callers } = tool;
  const description = describedWith(tool.description, "Examples of its input", tool.input_examples);
  catalog.add({ ...tool, kind: "function", description, parameters, isDeferred, callers });
}

export function choiceOf(choice: z.output<typeof toolChoiceSchema>): WantedChoice {
  if (choice.type === "tool") return { name: choice.name };
  return choice.type === "any" ? "required" : choice.type;
}
