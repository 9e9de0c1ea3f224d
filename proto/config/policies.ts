import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { endorsedSchema } from "./endorsed-schema.ts";
import { name } from "./fields.ts";
import { labelSchema } from "./labels.ts";
import { paddingSchema } from "./padding.ts";
import { rateSchema } from "./rates.ts";
import { rejectionsSchema } from "./rejections.ts";
import { type ToolTable, toolTableSchema, waivableChecks } from "./tools.ts";

export const DEFAULT_POLICY = "default";

/** The one role that means something to the gateway. Any other only keeps caches apart. */
export const READER_ROLE = "reader";

/** From the widest to the narrowest. */
export const SCOPES = ["shared", "tenant", "user", "session", "request"] as const;

/** What to do with the end user that a request names, from the loosest rule to the strictest. */
export const END_USER_RULES = ["ignore", "narrow", "require"] as const;

/** Who may read the prefixes that a caller registers, from the widest rule to the narrowest. */
export const PREFIX_RULES = ["tenant", "key", "off"] as const;

/** From the one that is served first. */
export const PRIORITIES = ["interactive", "batch"] as const;
export type Priority = (typeof PRIORITIES)[number];

const readerSchema = z.strictObject({
  schemas: z
    .array(z.record(z.string(), z.unknown()))
    .optional()
    .describe("The only schemas that readers may declare."),
  maxStringLength: positiveInt
    .optional()
    .describe("Caps every string, in the engine's schema too where it has no pattern or format."),
  maxOutputBytes: positiveInt
    .max(1024 * 1024)
    .default(64 * 1024)
    .describe("Caps the answer."),
  retries: z
    .int()
    .min(0)
    .max(10)
    .default(2)
    .describe("Further generations after one is discarded. Each raises `seed` by one."),
  endorsed: z.array(endorsedSchema).optional().describe("Schemas whose answers may steer a call."),
});

/** A shorter one would turn up by chance, since case and punctuation are ignored. */
const canary = z
  .string()
  .max(1024)
  .regex(/^([^a-zA-Z0-9]*[a-zA-Z0-9]){12}/, "expected at least 12 ASCII letters and digits");

/** Which held calls a person under this policy may decide. */
const authoritySchema = z.strictObject({
  tools: z.array(name).min(1).describe("Patterns that the tool must match, within any grant."),
  waives: waivableChecks.default([]).describe("The failed checks that they may waive."),
  recipients: z.array(name).optional().describe("If given, the only recipients allowed."),
  sources: z.array(name).optional().describe("If given, patterns for the only sources allowed."),
});

const writtenPolicySchema = z.strictObject({
  scope: z.enum(SCOPES).default("user").describe("Who may reuse each other's cached prompts."),
  models: z.array(name).optional().describe("The only models that may be called."),
  maxOutputTokens: positiveInt
    .optional()
    .describe("Caps every reply, which could otherwise fill the context."),
  endUsers: z
    .enum(END_USER_RULES)
    .default("narrow")
    .describe(
      "`narrow` gives each named end user a domain, and `require` also refuses requests that name none.",
    ),
  prefixes: z
    .enum(PREFIX_RULES)
    .default("key")
    .describe(
      "Who shares the prefixes that its holders register: a `key`'s own end users, or the `tenant`. `off` refuses them.",
    ),
  ignoreFields: z
    .array(z.string().min(1))
    .optional()
    .describe("What to drop in place of refusing the request, such as `images`."),
  padding: paddingSchema.optional().describe("Makes a hit take as long as a miss."),
  obfuscation: z
    .boolean()
    .optional()
    .describe(
      "Hides token lengths: `true` always, `false` on request, unset unless a request declines.",
    ),
  rate: rateSchema.optional().describe("Replaces the usual rate of each key."),
  priority: z
    .enum(PRIORITIES)
    .default("interactive")
    .describe("`batch` waits behind interactive requests. No request can raise it."),
  reader: readerSchema.prefault({}).describe("Rules for the role `reader`."),
  requireLabels: z
    .boolean()
    .default(false)
    .describe("Refuses unlabelled requests, which otherwise pass every check of labels."),
  tools: toolTableSchema.optional().describe("The tools that may be called, by name."),
  userMessages: labelSchema.optional().describe("The label that the gateway gives user messages."),
  patterns: z
    .boolean()
    .optional()
    .describe(
      "Allows `*` in tools' names, `accepts` and `from`, and dots in `argument`. On if the policy assigns labels.",
    ),
  unofferedTools: z
    .enum(["allow", "reject"])
    .optional()
    .describe(
      "For calls to tools that the request did not offer. `reject` if the policy assigns labels.",
    ),
  canaries: z
    .record(name, canary)
    .optional()
    .describe("Planted secrets, by name, each of at least 12 letters and digits."),
  flowMode: z
    .enum(["enforce", "observe"])
    .default("enforce")
    .describe("`observe` only logs what would be rejected."),
  onReject: z
    .enum(["refuse", "retry"])
    .optional()
    .describe("`retry` asks the model again after a rejected call. By default, `refuse`."),
  rejectRetries: z.int().min(0).max(10).default(2).describe("How many times."),
  rejections: rejectionsSchema.optional().describe("Limits a session's attempts."),
  approves: authoritySchema.optional().describe("The held calls that its holders may decide."),
});

const checkedPolicySchema = writtenPolicySchema.refine(
  (policy) => policy.rejections?.limit === undefined || assignsLabels(policy),
  {
    path: ["rejections", "limit"],
    message: "needs a policy that keeps sessions: give it userMessages, or a tool with returns",
  },
);

/** A policy that assigns no labels may be older than these two settings, so they start off there. */
export const policySchema = checkedPolicySchema.transform((policy) => ({
  ...policy,
  patterns: policy.patterns ?? assignsLabels(policy),
  unofferedTools: policy.unofferedTools ?? (assignsLabels(policy) ? "reject" : "allow"),
}));

export function assignsLabels(policy: { tools?: ToolTable; userMessages?: object }): boolean {
  const { tools = {}, userMessages } = policy;
  const labelsResults = Object.values(tools).some(
    (rule) => rule.returns ?? rule.reads ?? rule.writes,
  );
  return userMessages !== undefined || labelsResults;
}

export type Policy = z.output<typeof policySchema>;
export type ReaderRules = Policy["reader"];
