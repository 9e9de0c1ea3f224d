// The parts of a tool's rule that depend on which file, note or site a call names.
import { z } from "zod";
import { name } from "./fields.ts";
import { argumentPath, HOST_PATTERN, labelSchema } from "./labels.ts";

const NAMINGS = ["path", "file", "name", "url"] as const;

export type Naming = (typeof NAMINGS)[number];

const lookupSchema = z
  .strictObject({
    argument: argumentPath.describe("The argument that names the resource."),
    as: z.enum(NAMINGS).describe("How it is read. A `path` may be a folder, and a `file` may not."),
    table: z
      .record(z.string().min(1), labelSchema)
      .describe("The label for each path, name or host, or pattern of them."),
  })
  .superRefine(({ as, table }, context) => {
    const keys = Object.keys(table);
    if (keys.length === 0) {
      context.addIssue({ code: "custom", path: ["table"], message: "expected at least one entry" });
    }
    for (const key of keys) {
      const message = problemOfKey(key, as, keys);
      if (message) context.addIssue({ code: "custom", path: ["table", key], message });
    }
  });

/** A key that could match nothing would leave its files to a looser one. */
function problemOfKey(key: string, as: Naming, keys: readonly string[]): string | undefined {
  if (as === "url") {
    return HOST_PATTERN.test(key) ? undefined : "expected a lower-case host name, *.name or *";
  }
  if (/[?[\]{}\\]|^[!~]/.test(key)) return "only * and ** are special in a pattern";
  if (as === "name") return undefined;
  if (key.startsWith("/") !== keys[0]?.startsWith("/")) {
    return "expected every path to be absolute, or every path to be relative";
  }
  const segments = key.replace(/^\//, "").split("/");
  return segments.some((each) => /^\.{0,2}$|.\*\*|\*\*./.test(each))
    ? "expected names or ** between single slashes, with no . or .. and no slash at the end"
    : undefined;
}

/** A mistake in a lookup is not to be reported as a label's unknown keys. */
const plainLabelSchema = labelSchema.refine(() => false, {
  abort: true,
  when: ({ issues }) =>
    issues.some((issue) => issue.code === "unrecognized_keys" && issue.keys.includes("table")),
});

export const returnsSchema = z.union(
  [plainLabelSchema, lookupSchema],
  "expected a label, or { argument, as, table } with as one of path, file, name and url",
);

export const placeSchema = z.strictObject({
  store: name.describe("Your name for the memory or file system. A tenant's policies share it."),
  argument: argumentPath
    .optional()
    .describe("Names the item. Without it, a call reaches them all."),
  as: z.enum(NAMINGS).default("path").describe("How it is read."),
});

export type ResourceLookup = z.output<typeof lookupSchema>;
export type Returns = z.output<typeof returnsSchema>;
