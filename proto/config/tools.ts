import { z } from "zod";
import { name } from "./fields.ts";

/** A host or a mail domain, `*.` and one for all below it, or `*` for any. */
const HOST_PATTERN = /^(\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)$/;

const lookupSchema = z
  .strictObject({
    argument: z.union([name, z.array(name).min(1)], "expected an argument's name, or a list"),
    as: z.enum(["url", "email", "name"]),
    table: z.record(z.string().min(1), name),
  })
  .superRefine(({ as, table }, context) => {
    for (const key of as === "name" ? [] : Object.keys(table)) {
      if (HOST_PATTERN.test(key)) continue;
      const message = "expected a lower-case host name, *.name or *, with no scheme or port";
      context.addIssue({ code: "custom", path: ["table", key], message });
    }
  });

const toolRuleSchema = z.strictObject({
  recipient: z.union([name, lookupSchema], "expected a name, or { argument, as, table }"),
  accepts: z.union([z.literal("any"), z.array(z.string().min(1))], "expected any, or source ids"),
});

export const toolTableSchema = z.record(name, toolRuleSchema);

export type RecipientLookup = z.output<typeof lookupSchema>;
export type ToolRule = z.output<typeof toolRuleSchema>;
export type ToolTable = z.output<typeof toolTableSchema>;
