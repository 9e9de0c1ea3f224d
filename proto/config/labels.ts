import { z } from "zod";
import { name } from "./fields.ts";

/** A host or a mail domain, `*.` and one for all below it, or `*` for any. */
export const HOST_PATTERN = /^(\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)$/;

/** A path that could match nothing would leave the real argument unchecked. */
export const argumentPath = name.regex(
  /^[^.*[\]]+(\.[^.*[\]]+)*$/,
  "expected names with dots between them; a dot also steps into each item of a list",
);

const sourceId = name.refine((id) => !id.includes("*"), "a label names a source, not a pattern");

const sourceSchema = z.union(
  [
    sourceId.transform((id) => ({ id })),
    z.strictObject({
      id: sourceId.describe("The source's id."),
      version: z.union([name, z.int().transform(String)]).describe("Its version."),
    }),
  ],
  "expected a source's id, or { id, version }",
);

export const labelSchema = z.strictObject({
  sources: z.array(sourceSchema).default([]).describe("Where the text came from: ids, or objects."),
  readers: z
    .array(
      name.refine(
        (text) => !text.includes("*"),
        "expected no pattern; leave readers out for anyone",
      ),
    )
    .optional()
    .describe("Who may receive it. By default, anyone."),
});
