import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { name } from "./fields.ts";
import { paddingSchema } from "./padding.ts";
import { rateSchema } from "./rates.ts";
import { toolTableSchema } from "./tools.ts";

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
});

export const policySchema = z.strictObject({
  scope: z.enum(SCOPES).default("user"),
  models: z.array(name).optional(),
  maxOutputTokens: positiveInt.optional(),
  endUsers: z.enum(END_USER_RULES).default("narrow"),
  padding: paddingSchema.optional(),
  obfuscation: z.boolean().default(false),
  rate: rateSchema.optional(),
  reader: readerSchema.prefault({}),
  requireLabels: z.boolean().default(false),
  tools: toolTableSchema.optional(),
});

export type Policy = z.output<typeof policySchema>;
export type ReaderRules = Policy["reader"];
