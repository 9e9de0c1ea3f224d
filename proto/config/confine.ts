// What a policy's rule, or a token's grant, may say of the values of a call's arguments.
import { z } from "zod";
import { name } from "./fields.ts";
import { argumentPath } from "./labels.ts";

/** A larger one may have lost digits before it got here. */
const exactNumber = z.number().min(Number.MIN_SAFE_INTEGER).max(Number.MAX_SAFE_INTEGER);

const pattern = name
  .refine((text) => !text.includes(".."), "no value with .. could pass")
  .refine(
    (text) => !text.replace(/(^|\/)\*\*$/, "").includes("**"),
    "** may stand only for the last part of a path",
  );

const confinementSchema = z
  .strictObject({
    values: z
      .array(z.union([z.string(), exactNumber, z.boolean()]))
      .min(1)
      .optional()
      .describe("The values allowed."),
    patterns: z.array(pattern).min(1).optional().describe("Patterns for further strings."),
    min: exactNumber.optional().describe("The least number allowed. 0 if only `max` is given."),
    max: exactNumber.optional().describe("The greatest."),
    list: z.boolean().optional().describe("Also allows a list of such values or strings."),
    optional: z.boolean().optional().describe("Allows a call to leave it out."),
  })
  .superRefine(({ values, patterns, min, max, list }, context) => {
    const isBounded = min !== undefined || max !== undefined;
    if (isBounded === (values !== undefined || patterns !== undefined)) {
      context.addIssue("expected either values and patterns, or min and max");
    } else if (isBounded && list) {
      context.addIssue("a list of numbers could add up to more than the bound");
    } else if (max !== undefined && max < (min ?? 0)) {
      context.addIssue("no value could pass; max is below min, which is 0 by default");
    }
  });

export const confineSchema = z
  .record(argumentPath, confinementSchema)
  .refine((table) => Object.keys(table).length > 0, "expected at least one argument");

export type Confinement = z.output<typeof confinementSchema>;
export type Confine = z.output<typeof confineSchema>;
