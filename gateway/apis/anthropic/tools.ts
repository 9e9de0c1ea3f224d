import { z } from "zod";
import { functionSchema } from "../conversation.ts";
import { byType, freeObject, optional } from "../fields.ts";
import type { ToolCatalog, WantedChoice } from "../tool-catalog.ts";

export const toolSchema = byType(
  [
    functionSchema.omit({ parameters: true }).extend({
      type: z.literal("custom"),
      input_schema: optional(freeObject),
      defer_loading: optional(z.boolean()),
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
    catalog.addHosted(tool.sentType);
    // Anthropic's own search was the only way to the deferred tools.
    catalog.offersDeferred ||= tool.sentType.startsWith("tool_search");
    return;
  }
  const { input_schema: parameters, defer_loading: isDeferred } = tool;
  catalog.add({ ...tool, kind: "function", parameters, isDeferred });
}

export function choiceOf(choice: z.output<typeof toolChoiceSchema>): WantedChoice {
  if (choice.type === "tool") return { name: choice.name };
  return choice.type === "any" ? "required" : choice.type;
}
