import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { endorsedSchema } from "./endorsed-schema.ts";
import { name } from "./fields.ts";
import { paddingSchema } from "./padding.ts";
import { rateSchema } from "./rates.ts";
import { labelSchema, type ToolTable, toolTableSchema, waivableChecks } from "./tools.ts";

export const DEFAULT_POLICY = "default";

/** The one role that means something to the gateway. Any other only keeps caches apart. */
export const READER_ROLE = "reader";

/** From the widest to the narrowest. */
export const SCOPES = ["shared", "tenant", "user", "session", "request"] as const;

/** What to do with the end user that a request names, from the loosest rule to the strictest. */
export const END_USER_RULES = ["ignore", "narrow", "require"] as const;

const readerSchema = z.strictObject({
  schemas: z.array(z.record(z.string(), z.unknown())).optional(),
  maxStringLength: positiveInt.optional(),
  maxOutputBytes: positiveInt.max(1024 * 1024).default(64 * 1024),
  retries: z.int().min(0).max(10).default(2),
  endorsed: z.array(endorsedSchema).optional(),
});

/** A shorter one would turn up by chance, since case and punctuation are ignored. */
const canary = z
  .string()
  .max(1024)
  .regex(/^([^a-zA-Z0-9]*[a-zA-Z0-9]){12}/, "expected at least 12 ASCII letters and digits");

/** Which held calls a person under this policy may decide. */
const authoritySchema = z.strictObject({
  tools: z.array(name).min(1),
  waives: waivableChecks.default([]),
  recipients: z.array(name).optional(),
  sources: z.array(name).optional(),
});

const writtenPolicySchema = z.strictObject({
  scope: z.enum(SCOPES).default("user"),
  models: z.array(name).optional(),
  maxOutputTokens: positiveInt.optional(),
  endUsers: z.enum(END_USER_RULES).default("narrow"),
  /** What to drop from a request that would be refused for it, by the name in the error's `param`. */
  ignoreFields: z.array(z.string().min(1)).optional(),
  padding: paddingSchema.optional(),
  // Unset, it is on unless a request turns it off. `false` is off unless a request turns it on.
  obfuscation: z.boolean().optional(),
  rate: rateSchema.optional(),
  reader: readerSchema.prefault({}),
  requireLabels: z.boolean().default(false),
  tools: toolTableSchema.optional(),
  userMessages: labelSchema.optional(),
  patterns: z.boolean().optional(),
  unofferedTools: z.enum(["allow", "reject"]).optional(),
  canaries: z.record(name, canary).optional(),
  flowMode: z.enum(["enforce", "observe"]).default("enforce"),
  onReject: z.enum(["refuse", "retry"]).optional(),
  rejectRetries: z.int().min(0).max(10).default(2),
  approves: authoritySchema.optional(),
});

/** A policy that assigns no labels may be older than these two settings, so they start off there. */
export const policySchema = writtenPolicySchema.transform((policy) => ({
  ...policy,
  patterns: policy.patterns ?? assignsLabels(policy),
  unofferedTools: policy.unofferedTools ?? (assignsLabels(policy) ? "reject" : "allow"),
}));

export function assignsLabels(policy: { tools?: ToolTable; userMessages?: object }): boolean {
  const { tools = {}, userMessages } = policy;
  return userMessages !== undefined || Object.values(tools).some(({ returns }) => returns);
}

export type Policy = z.output<typeof policySchema>;
export type ReaderRules = Policy["reader"];
