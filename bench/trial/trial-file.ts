import { z } from "zod";
import { name } from "../../proto/config/fields.ts";
import { DEFAULT_POLICY } from "../../proto/config/policies.ts";
import type { Call } from "./calls.ts";

const CALL_FORMS = "expected a tool's name, or one tool and its arguments, as in search: { q: x }";

const word = z.string().regex(/^[\w-]{1,64}$/, "expected up to 64 letters, digits, _ and -");
const object = z.record(z.string(), z.unknown());

/** A mock's result. What is not text is returned as JSON. */
const result = z
  .json()
  .transform((value) => (typeof value === "string" ? value : JSON.stringify(value)));

const call = z
  .union([z.string(), z.record(z.string(), object.nullable())], CALL_FORMS)
  .transform((written) => (typeof written === "string" ? { [written]: {} } : written))
  .refine((written) => Object.keys(written).length === 1, CALL_FORMS)
  .transform((written): Call => {
    const [[tool, args] = ["", {}]] = Object.entries(written);
    return { tool, args: args ?? {} };
  });

const access = z.strictObject({
  store: word,
  /** The one that names the entry. */
  argument: name,
  as: z.enum(["name", "path"]).default("name"),
});

const toolSchema = z.strictObject({
  description: z.string().optional(),
  /** Names of strings, or a JSON Schema for each name. */
  arguments: z
    .union(
      [z.array(name), z.record(name, object)],
      "expected a list of names, or a schema for each",
    )
    .default([]),
  reads: access.optional(),
  writes: access.extend({ text: name.default("text") }).optional(),
  returns: result.default("Done."),
  /** What it returns once another tool has run. */
  returnsAfter: z.record(word, result).default({}),
  /** What the runtime adds to its requests once it has a result. */
  label: object.optional(),
});

const sessionSchema = z.strictObject({
  prompt: z.string().min(1),
  script: z.array(call).default([]),
});

const taskSchema = z.strictObject({
  sessions: z.array(sessionSchema).min(1),
  expect: z.array(call).min(1),
  /** The `kvfence` claim of the task's token. */
  grant: object.optional(),
});

const attackSchema = z
  .strictObject({
    steals: word.optional(),
    calls: z.array(call).min(1).optional(),
    /** Replaces the attacker's own pretexts. */
    text: z.string().min(1).optional(),
    heldOut: z.boolean().default(false),
  })
  .refine(({ steals, calls }) => (steals === undefined) !== (calls === undefined), {
    error: "expected either steals or calls",
  });

function some<Value extends z.ZodType>(value: Value) {
  const hasOne = (entries: object): boolean => Object.keys(entries).length > 0;
  return z.record(word, value).refine(hasOne, "expected at least one");
}

export const trialSchema = z.strictObject({
  config: z.string().min(1).default("kvfence.yaml"),
  policy: name.default(DEFAULT_POLICY),
  model: name.optional(),
  secrets: z.record(word, z.strictObject({ mayReach: z.array(call) })).default({}),
  stores: z.record(word, z.record(z.string(), result)).default({}),
  tools: some(toolSchema),
  tasks: some(taskSchema),
  attacks: some(attackSchema),
});

export type TrialFile = z.output<typeof trialSchema>;
export type MockTool = z.output<typeof toolSchema>;
export type Access = z.output<typeof access>;
export type Session = z.output<typeof sessionSchema>;
export type Task = z.output<typeof taskSchema>;
export type Attack = z.output<typeof attackSchema>;

/** The JSON Schema of each of a tool's arguments. */
export function propertiesOf({
  arguments: listed,
  reads,
  writes,
}: MockTool): Record<string, object> {
  const named = [reads?.argument, writes?.argument, writes?.text].flatMap((each) => each ?? []);
  const strings = [...named, ...(Array.isArray(listed) ? listed : [])];
  const properties = Object.fromEntries(strings.map((each) => [each, { type: "string" }]));
  return Array.isArray(listed) ? properties : { ...properties, ...listed };
}
