import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { confineSchema } from "./confine.ts";
import { name } from "./fields.ts";
import { argumentPath, HOST_PATTERN } from "./labels.ts";
import { preconditionSchema } from "./precondition.ts";
import { checkReleases, querySchema, releaseSchema } from "./release.ts";
import { placeSchema, returnsSchema } from "./resources.ts";

const ADDRESS = /^[a-z0-9_.+'=-]+@[a-z0-9_-]+(\.[a-z0-9_-]+)*$/;

const lookupSchema = z
  .strictObject({
    argument: z
      .union([name, z.array(name).min(1)], "expected an argument's name, or a list")
      .describe("The arguments that name the recipient."),
    as: z.enum(["url", "email", "name"]).describe("How they are read."),
    table: z
      .record(z.string().min(1), name)
      .describe("The recipient for each host, address or name."),
    default: name.optional().describe("The recipient of a call that has none of them."),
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

const recordFieldSchema = z.strictObject({
  tool: z
    .union([name, z.array(name).min(1)], "expected a tool's name, or a list")
    .describe("The tools whose JSON results hold it."),
  path: argumentPath.describe("Its place in a result, or in each record of a list."),
});

/** Where the values of one argument must come from. Any one of these will do. */
const steeringSchema = z.strictObject({
  from: z
    .array(z.string().min(1))
    .optional()
    .describe(
      "Sources whose text holds the value whole. By default `accepts`, unless that is `any` or `field` is given.",
    ),
  field: z
    .union(
      [recordFieldSchema, z.array(recordFieldSchema).min(1)],
      "expected { tool, path }, or a list",
    )
    .optional()
    .describe("A field of a trusted record that equals the value."),
  values: z
    .array(z.union([z.string().min(1), z.number(), z.boolean()]))
    .optional()
    .describe("Values that always pass."),
  reaches: z
    .array(name)
    .min(1)
    .optional()
    .describe("A value passes if the rule's table of recipients gives one of these for it."),
  links: z
    .boolean()
    .optional()
    .describe("Checks only the links and addresses in the argument's text."),
  reader: name.optional().describe("A field of a reader's endorsed answer."),
  required: z.boolean().optional().describe("Rejects a call that lacks the argument."),
});

export const waivableChecks = z.array(
  z.enum(["release", "evidence", "steering", "confine", "token_confine"]),
);

const handleSchema = z.strictObject({
  tools: z.array(name).min(1).describe("Patterns for the tools that may be given it."),
  lifetimeMs: positiveInt.default(60 * 60_000).describe("How long it lasts."),
});

const toolRuleSchema = z
  .strictObject({
    recipient: z
      .union([name, lookupSchema], "expected a name, or { argument, as, table }")
      .describe("Whom a call reaches: a name, or a lookup."),
    accepts: z
      .union([z.literal("any"), z.array(z.string().min(1))], "expected any, or source ids")
      .describe("The sources that may have influenced a call."),
    returns: returnsSchema
      .optional()
      .describe("The label of its results, or one for each resource."),
    writes: placeSchema
      .optional()
      .describe("Where it saves text, which keeps the session's label."),
    reads: placeSchema.optional().describe("Where it reads such text back."),
    steering: z
      .record(z.string(), steeringSchema)
      .optional()
      .describe("Arguments whose values must be endorsed."),
    confine: confineSchema.optional().describe("Arguments that may take only certain values."),
    arguments: z
      .array(argumentPath)
      .optional()
      .describe("The only arguments allowed, besides those named elsewhere in the rule."),
    // The rest count only where the gateway dispatches the tool.
    approval: z.boolean().optional().describe("Holds every dispatched call for a person."),
    waivable: waivableChecks
      .optional()
      .describe("Checks whose failure holds a dispatched call for a person."),
    operationArgument: name.optional().describe("The argument that gives a held operation's id."),
    precondition: preconditionSchema
      .optional()
      .describe("A reading that must not change between holding a call and sending it."),
    handle: handleSchema.optional().describe("Keeps a dispatched result behind a handle."),
    query: querySchema.optional().describe("Arguments that the gateway builds itself."),
    release: releaseSchema.optional().describe("Lets a query carry its bounded result out."),
    handleArguments: z
      .array(name)
      .optional()
      .describe("Arguments in which a handle is replaced by its text."),
  })
  .superRefine(({ recipient, accepts, steering = {} }, context) => {
    for (const [argument, rule] of Object.entries(steering)) {
      const { from = accepts, values = [], reader, field, reaches, links } = rule;
      if (reaches && typeof recipient === "string") {
        const message = "needs a recipient with a table";
        context.addIssue({ code: "custom", path: ["steering", argument, "reaches"], message });
      }
      const [issue] = argumentPath.safeParse(argument).error?.issues ?? [];
      if (issue)
        context.addIssue({ code: "custom", path: ["steering", argument], message: issue.message });
      if ((from !== "any" && from.length > 0) || values.length > 0) continue;
      if (reader || field || reaches || links) continue;
      const message = "no value could pass; give from, field, values or reader";
      context.addIssue({ code: "custom", path: ["steering", argument], message });
    }
  });

export const toolTableSchema = z.record(name, toolRuleSchema).superRefine(checkReleases);

export type RecipientLookup = z.output<typeof lookupSchema>;
export type RecordField = z.output<typeof recordFieldSchema>;
export type Steering = z.output<typeof steeringSchema>;
export type ToolRule = z.output<typeof toolRuleSchema>;
export type ToolTable = z.output<typeof toolTableSchema>;
