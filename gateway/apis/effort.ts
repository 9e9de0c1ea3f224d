import { z } from "zod";
import { REASONING_EFFORTS, type ReasoningEffort } from "../../proto/config/reasoning-efforts.ts";
import { optional } from "./fields.ts";
import type { Omissions } from "./omissions.ts";

export const effortSchema = optional(z.enum(REASONING_EFFORTS));

/** How vLLM's own clients turn thinking on and off. No argument of a caller's reaches a template. */
export const templateFields = z.object({ chat_template_kwargs: optional(z.unknown()) });

const thinkingSchema = z.looseObject({
  enable_thinking: optional(z.boolean()),
  thinking: optional(z.boolean()),
  reasoning_effort: effortSchema,
});

export function effortOf(
  asked: ReasoningEffort | undefined,
  { chat_template_kwargs: templateArguments }: z.output<typeof templateFields>,
  omissions: Omissions,
): ReasoningEffort | undefined {
  if (templateArguments === undefined) return asked;
  const { data } = thinkingSchema.safeParse(templateArguments);
  const { enable_thinking, thinking, reasoning_effort, ...others } = data ?? {};
  if (data === undefined || Object.keys(others).length > 0) omissions.add("chat_template_kwargs");
  const thinks = enable_thinking ?? thinking;
  if (thinks === false) return "none";
  return asked ?? reasoning_effort ?? (thinks ? "medium" : undefined);
}
