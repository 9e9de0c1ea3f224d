import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { credential, listenAddress, name } from "./fields.ts";
import { issuerSchema } from "./issuers.ts";
import { limitsSchema } from "./limits.ts";
import { modelSchema } from "./models.ts";
import { DEFAULT_POLICY, policySchema } from "./policies.ts";
import { REASONING_EFFORTS } from "./reasoning-efforts.ts";

export const MIN_SECRET_LENGTH = 32;

// A request's tools are compared with these as text, so both list their fields in this order.
const toolSchema = z.strictObject({
  type: z.literal("function").optional(),
  function: z.strictObject({
    name: z.string().min(1),
    description: z.string().optional(),
    parameters: z.record(z.string(), z.unknown()).optional(),
    strict: z.boolean().optional(),
  }),
});

export const toolListSchema = z.array(toolSchema);

const publicPromptSchema = z
  .strictObject({
    text: z.string().optional(),
    file: z.string().min(1).optional(),
    tools: toolListSchema.optional(),
    /** The same list as JSON, which is how `kvfence prompts learn` writes it. */
    toolsFile: z.string().min(1).optional(),
    /** Where the rest of a system message that starts with this text is sent. */
    privateTail: z.enum(["system", "user"]).optional(),
    /** Besides none at all, the reasoning efforts that it is shared for. */
    efforts: z.array(z.enum(REASONING_EFFORTS)).optional(),
    tenants: z.array(name).min(1).optional(),
  })
  .refine(({ text, file }) => (text === undefined) !== (file === undefined), {
    error: "expected either text or file",
  })
  .refine(({ tools, toolsFile }) => tools === undefined || toolsFile === undefined, {
    error: "expected tools or toolsFile, not both",
  });

const keySchema = z
  .strictObject({
    key: credential.optional(),
    sha256: z
      .string()
      .regex(/^[0-9a-f]{64}$/i, "expected 64 hexadecimal digits")
      .toLowerCase()
      .optional(),
    tenant: name,
    user: name.optional(),
    session: name.optional(),
    role: name.optional(),
    policy: name.default(DEFAULT_POLICY),
  })
  .refine(({ key, sha256 }) => (key === undefined) !== (sha256 === undefined), {
    error: "expected either key or sha256",
  });

const tlsSchema = z.strictObject({ certFile: z.string().min(1), keyFile: z.string().min(1) });

export function isValkeyUrl(state: string): boolean {
  return /^(redis|valkey)s?:\/\//.test(state) && URL.canParse(state);
}

export const configSchema = z
  .strictObject({
    listen: listenAddress.prefault("127.0.0.1:8080"),
    tls: tlsSchema.optional(),
    admin: z
      .strictObject({
        listen: listenAddress.prefault("127.0.0.1:8081"),
        key: credential,
        tls: tlsSchema.optional(),
      })
      .optional(),
    secret: z
      .string()
      .min(MIN_SECRET_LENGTH, `expected at least ${MIN_SECRET_LENGTH} characters`)
      .optional(),
    state: z
      .string()
      .min(1)
      .refine(
        (text) => !text.includes("://") || isValkeyUrl(text),
        "expected a folder, or a redis:// or rediss:// URL",
      )
      .default("./state"),
    witness: z.union([z.string().min(1), z.literal(false)], "expected a file, or false").optional(),
    dns: z
      .strictObject({
        intervalMs: positiveInt.min(50).default(2000),
        servers: z.array(listenAddress).min(1).optional(),
      })
      .prefault({}),
    logLevel: z.enum(["debug", "info", "warn", "error", "silent"]).default("info"),
    decisionLog: z.string().min(1).optional(),
    trace: z
      .strictObject({
        file: z.string().min(1),
        maxBytes: z
          .int()
          .min(4096)
          .default(256 * 1024 * 1024),
      })
      .optional(),
    limits: limitsSchema.prefault({}),
    models: z
      .record(name, modelSchema)
      .refine((models) => Object.keys(models).length > 0, "expected at least one model"),
    publicPrompts: z.record(name, publicPromptSchema).default({}),
    policies: z.record(name, policySchema).default({}),
    keys: z.array(keySchema).default([]),
    issuers: z.record(name, issuerSchema).default({}),
  })
  .refine(({ keys, issuers }) => keys.length > 0 || Object.keys(issuers).length > 0, {
    error: "expected at least one key, or an issuer; `kvfence keys new` makes a key",
    path: ["keys"],
  });

/** A config file as written, with defaults filled in. */
export type ConfigFile = z.output<typeof configSchema>;
export type TlsFiles = z.output<typeof tlsSchema>;
export type KeyEntry = z.output<typeof keySchema>;
export type PublicPromptEntry = z.output<typeof publicPromptSchema>;
