import { z } from "zod";
import { name } from "./fields.ts";
import { argumentPath } from "./labels.ts";

export const preconditionSchema = z
  .strictObject({
    tool: name.describe("A read-only tool of the same policy."),
    arguments: z.record(name, z.unknown()).default({}).describe("Its fixed arguments."),
    argumentsFrom: z
      .record(name, name)
      .default({})
      .describe("Its other arguments, each with the held call's argument to copy."),
    path: argumentPath.optional().describe("The field of its JSON result. By default, all of it."),
  })
  .refine(
    (given) => !Object.keys(given.argumentsFrom).some((key) => Object.hasOwn(given.arguments, key)),
    "an argument cannot be both fixed and copied",
  );

export type Precondition = z.output<typeof preconditionSchema>;
