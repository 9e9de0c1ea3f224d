import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { name } from "./fields.ts";

export const scalarSchema = z.union([z.string().max(1024), z.number(), z.boolean()]);

const toolName = name.refine((text) => !text.includes("*"), "expected one tool, not a pattern");
const fieldPath = name.regex(/^[^.*[\]]+(\.[^.*[\]]+)*$/, "expected names with dots between them");

const boundSchema = z.union(
  [
    z.strictObject({ enum: z.array(scalarSchema).min(1).describe("The values that it may have.") }),
    z.strictObject({
      type: z.literal("integer").describe("A whole number, in place of `enum`."),
      minimum: z.int().describe("Its least value."),
      maximum: z.int().describe("Its greatest value."),
    }),
  ],
  "expected { enum }, or { type: integer, minimum, maximum }",
);

export const releaseSchema = z.strictObject({
  to: name.describe("The one recipient."),
  path: fieldPath.optional().describe("The field of the result. By default, all of it."),
  schema: boundSchema.describe("The bound on its value."),
});

const fieldSchema = z.strictObject({
  tool: toolName.describe("The dispatched tool whose result holds the value."),
  path: fieldPath.optional().describe("The field of that result. By default, all of it."),
});

export const querySchema = z.strictObject({
  arguments: z
    .record(name, z.union([scalarSchema, fieldSchema], "expected a constant, or { tool, path }"))
    .describe("Each is a constant, or a field of a public or released result."),
  uses: positiveInt
    .default(3)
    .describe("How many calls a session may make once its label excludes the recipient."),
});

export type Scalar = z.output<typeof scalarSchema>;
export type Release = z.output<typeof releaseSchema>;
export type ResultField = z.output<typeof fieldSchema>;
export type Query = z.output<typeof querySchema>;

interface Rule {
  readonly recipient: unknown;
  readonly release?: Release;
  readonly query?: Query;
}

export function fieldsOf({ arguments: given }: Query): ResultField[] {
  return Object.values(given).filter((value) => typeof value === "object");
}

/** A pattern or a lookup would leave the planner a choice of tool or of recipient. */
export function checkReleases(tools: Record<string, Rule>, context: z.RefinementCtx): void {
  for (const [tool, { recipient, release, query }] of Object.entries(tools)) {
    const fail = (key: string, message: string): void =>
      context.addIssue({ code: "custom", path: [tool, key], message });
    if (tool.includes("*") && (release || query)) {
      fail(release ? "release" : "query", "expected under one tool's name, not a pattern");
    }
    if (query && typeof recipient !== "string") fail("recipient", "a query has one recipient");
    if (release && !Object.values(tools).some((rule) => carries(rule, tool, release))) {
      fail("release", `no tool whose recipient is ${release.to} has this field in its query`);
    }
  }
}

function carries({ recipient, query }: Rule, tool: string, { to, path }: Release): boolean {
  const fields = query && recipient === to ? fieldsOf(query) : [];
  return fields.some((field) => field.tool === tool && field.path === path);
}
