import { z } from "zod";
import { SERVER_URL_FORMS, serverRootOf } from "../input/server-url.ts";
import { positiveInt } from "../worker/settings.ts";
import { credential, listenAddress, MIN_KEY_LENGTH, name, TOO_SHORT } from "./fields.ts";
import { issuerSchema } from "./issuers.ts";
import { keySchema } from "./keys.ts";
import { limitsSchema } from "./limits.ts";
import { mcpServerSchema, mcpSettingsSchema, serverName } from "./mcp.ts";
import { type LoraModel, type ModelEntry, modelSchema } from "./models.ts";
import { policySchema } from "./policies.ts";
import { REASONING_EFFORTS } from "./reasoning-efforts.ts";
import { usageSchema } from "./usage.ts";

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

const tracingSchema = z.strictObject({
  /** An OTLP/HTTP receiver, with or without `/v1/traces`. */
  endpoint: z
    .string()
    .refine((text) => serverRootOf(text) !== undefined, `expected ${SERVER_URL_FORMS}`),
  headers: z.record(z.string().regex(/^[\w-]+$/), z.string().regex(/^[ -~]*$/)).default({}),
  /** Of the requests that come with no decision of their caller's. */
  sampleRatio: z.number().min(0).max(1).default(1),
  serviceName: name.default("kvfence"),
});

const origin = z
  .string()
  .refine(
    (text) => URL.parse(text)?.origin === text,
    "expected an origin, as in https://app.example.com",
  );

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
        key: credential.refine((key) => key.length >= MIN_KEY_LENGTH, TOO_SHORT),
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
    tracing: tracingSchema.optional(),
    usage: usageSchema.prefault({}),
    cors: z.strictObject({ origins: z.array(origin) }).optional(),
    limits: limitsSchema.prefault({}),
    models: z
      .record(name, modelSchema)
      .refine((models) => Object.keys(models).length > 0, "expected at least one model"),
    publicPrompts: z.record(name, publicPromptSchema).default({}),
    policies: z.record(name, policySchema).default({}),
    mcpServers: z.record(serverName, mcpServerSchema).default({}),
    mcp: mcpSettingsSchema.prefault({}),
    keys: z.array(keySchema).default([]),
    keysFile: z.string().min(1).optional(),
    issuers: z.record(name, issuerSchema).default({}),
  })
  .refine(
    ({ keys, keysFile, issuers }) => keys.length > 0 || keysFile || Object.keys(issuers).length > 0,
    {
      error: "expected at least one key, a keysFile or an issuer; `kvfence keys new` makes a key",
      path: ["keys"],
    },
  );

/** A config file with defaults filled in, and the adapters among its models set apart. */
export interface ConfigFile extends Omit<z.output<typeof configSchema>, "models"> {
  readonly models: Record<string, ModelEntry>;
  readonly adapters: Record<string, LoraModel>;
}

export type TracingSettings = z.output<typeof tracingSchema>;
export type TlsFiles = z.output<typeof tlsSchema>;
export type PublicPromptEntry = z.output<typeof publicPromptSchema>;
