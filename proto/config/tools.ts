import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { name } from "./fields.ts";

/** A host or a mail domain, `*.` and one for all below it, or `*` for any. */
const HOST_PATTERN = /^(\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)$/;
const ADDRESS = /^[a-z0-9_.+'=-]+@[a-z0-9_-]+(\.[a-z0-9_-]+)*$/;

const lookupSchema = z
  .strictObject({
    argument: z.union([name, z.array(name).min(1)], "expected an argument's name, or a list"),
    as: z.enum(["url", "email", "name"]),
    table: z.record(z.string().min(1), name),
    /** Whom a call reaches that has none of these arguments. */
    default: name.optional(),
  })
  .superRefine(({ as, table }, context) => {
    for (const key of as === "name" ? [] : Object.keys(table)) {
      if (HOST_PATTERN.test(key) || (as === "email" && ADDRESS.test(key))) continue;
      const message =
        as === "email"
          ? "expected an address, a domain, *.domain or *, in lower case"
          : "expected a lower-case host name, *.name or *, with no scheme or port";
      context.addIssue({ code: "custom", path: ["table", key], message });
    }
  });

/** A path that could match nothing would leave the real argument unchecked. */
const argumentPath = name.regex(
  /^[^.*[\]]+(\.[^.*[\]]+)*$/,
  "expected names with dots between them; a dot also steps into each item of a list",
);

const sourceId = name.refine((id) => !id.includes("*"), "a label names a source, not a pattern");

const sourceSchema = z.union(
  [
    sourceId.transform((id) => ({ id })),
    z.strictObject({ id: sourceId, version: z.union([name, z.int().transform(String)]) }),
  ],
  "expected a source's id, or { id, version }",
);

export const labelSchema = z.strictObject({
  sources: z.array(sourceSchema).default([]),
  readers: z
    .array(
      name.refine(
        (text) => !text.includes("*"),
        "expected no pattern; leave readers out for anyone",
      ),
    )
    .optional(),
});

/** Where the values of one argument must come from. Any one of these will do. */
const steeringSchema = z.strictObject({
  /** Sources in whose text it stands whole. By default, those that the tool accepts. */
  from: z.array(z.string().min(1)).optional(),
  values: z.array(z.union([z.string().min(1), z.number(), z.boolean()])).optional(),
  /** A field of a reader's endorsed answer. */
  reader: name.optional(),
  required: z.boolean().optional(),
});

export const waivableChecks = z.array(z.enum(["release", "evidence", "steering"]));

const handleSchema = z.strictObject({
  /** Those that may be given the handle. Each may be a pattern. */
  tools: z.array(name).min(1),
  lifetimeMs: positiveInt.default(60 * 60_000),
});

const toolRuleSchema = z
  .strictObject({
    recipient: z.union([name, lookupSchema], "expected a name, or { argument, as, table }"),
    accepts: z.union([z.literal("any"), z.array(z.string().min(1))], "expected any, or source ids"),
    returns: labelSchema.optional(),
    steering: z.record(z.string(), steeringSchema).optional(),
    /** With those that the rule names elsewhere, the only arguments that a call may have. */
    arguments: z.array(argumentPath).optional(),
    // The rest count only where the gateway dispatches the tool.
    approval: z.boolean().optional(),
    waivable: waivableChecks.optional(),
    handle: handleSchema.optional(),
    handleArguments: z.array(name).optional(),
  })
  .superRefine(({ accepts, steering = {} }, context) => {
    for (const [argument, { from = accepts, values = [], reader }] of Object.entries(steering)) {
      const [issue] = argumentPath.safeParse(argument).error?.issues ?? [];
      if (issue)
        context.addIssue({ code: "custom", path: ["steering", argument], message: issue.message });
      if ((from !== "any" && from.length > 0) || values.length > 0 || reader) continue;
      const message = "no value could pass; give from, values or reader";
      context.addIssue({ code: "custom", path: ["steering", argument], message });
    }
  });

export const toolTableSchema = z.record(name, toolRuleSchema);

export type RecipientLookup = z.output<typeof lookupSchema>;
export type Steering = z.output<typeof steeringSchema>;
export type ToolRule = z.output<typeof toolRuleSchema>;
export type ToolTable = z.output<typeof toolTableSchema>;
