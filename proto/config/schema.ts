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
import { publicPromptSchema } from "./public-prompts.ts";
import { usageSchema } from "./usage.ts";

export const MIN_SECRET_LENGTH = 32;

const tracingSchema = z.strictObject({
  endpoint: z
    .string()
    .refine((text) => serverRootOf(text) !== undefined, `expected ${SERVER_URL_FORMS}`)
    .optional()
    .describe("An OTLP/HTTP receiver, with or without `/v1/traces`. By default, as `OTEL_*` say."),
  headers: z
    .record(z.string().regex(/^[\w-]+$/), z.string().regex(/^[ -~]*$/))
    .default({})
    .describe("Sent to the receiver."),
  sampleRatio: z
    .number()
    .min(0)
    .max(1)
    .optional()
    .describe(
      "The share kept, unless a caller's `traceparent` decides. By default, `OTEL_TRACES_SAMPLER` or all.",
    ),
  serviceName: name
    .optional()
    .describe("The spans' service. By default, `OTEL_SERVICE_NAME` or `kvfence`."),
});

const origin = z
  .string()
  .refine(
    (text) => URL.parse(text)?.origin === text,
    "expected an origin, as in https://app.example.com",
  );

const tlsSchema = z.strictObject({
  certFile: z.string().min(1).describe("A PEM certificate."),
  keyFile: z.string().min(1).describe("Its private key."),
});

export function isValkeyUrl(state: string): boolean {
  return /^(redis|valkey)s?:\/\//.test(state) && URL.canParse(state);
}

export const configSchema = z
  .strictObject({
    listen: listenAddress
      .prefault("127.0.0.1:8080")
      .describe("The callers' listener. Port 0 picks a free one."),
    tls: tlsSchema.optional().describe("TLS for callers."),
    admin: z
      .strictObject({
        listen: listenAddress.prefault("127.0.0.1:8081").describe("Its address."),
        key: credential
          .refine((key) => key.length >= MIN_KEY_LENGTH, TOO_SHORT)
          .describe("Its key, of at least 16 characters."),
        tls: tlsSchema.optional().describe("TLS for it."),
      })
      .optional()
      .describe("Turns on the listener for metrics, status, usage and admin actions."),
    cores: z
      .union([z.literal("auto"), positiveInt.max(64)], "expected auto, or a number from 1 to 64")
      .default(1)
      .describe("How many threads serve callers. `auto` follows the machine's CPUs and memory."),
    secret: z
      .string()
      .min(MIN_SECRET_LENGTH, `expected at least ${MIN_SECRET_LENGTH} characters`)
      .optional()
      .describe("Derives salts and markers. At least 32 characters; generated if absent."),
    state: z
      .string()
      .min(1)
      .refine(
        (text) => !text.includes("://") || isValkeyUrl(text),
        "expected a folder, or a redis:// or rediss:// URL",
      )
      .default("./state")
      .describe("A folder, or a `redis://` or `rediss://` URL."),
    witness: z
      .union([z.string().min(1), z.literal(false)], "expected a file, or false")
      .optional()
      .describe("A file that reveals lost retractions; by default beside the config."),
    dns: z
      .strictObject({
        intervalMs: positiveInt.min(50).default(2000).describe("Time between lookups."),
        servers: z
          .array(listenAddress)
          .min(1)
          .optional()
          .describe("`IP:port` resolvers, in place of the system's."),
      })
      .prefault({})
      .describe("For replicas with `dns: true`."),
    logLevel: z
      .enum(["debug", "info", "warn", "error", "silent"])
      .default("info")
      .describe("The log is JSON lines on standard error."),
    decisionLog: z
      .string()
      .min(1)
      .optional()
      .describe("A file for decisions, in place of standard error."),
    trace: z
      .strictObject({
        file: z.string().min(1).describe("Where it goes."),
        maxBytes: z
          .int()
          .min(4096)
          .default(256 * 1024 * 1024)
          .describe("Its largest size."),
      })
      .optional()
      .describe("Records traffic for `kvfence plan`."),
    tracing: tracingSchema.optional().describe("Turns on OpenTelemetry."),
    usage: usageSchema.prefault({}).describe("Usage counts and spending budgets."),
    cors: z
      .strictObject({
        origins: z
          .array(origin)
          .describe(
            "Sites whose pages may call. Give their visitors tokens, since a key would be public.",
          ),
      })
      .optional()
      .describe("Browser access."),
    limits: limitsSchema.prefault({}).describe("Sizes, queues, rates and timeouts."),
    models: z
      .record(name, modelSchema)
      .refine((models) => Object.keys(models).length > 0, "expected at least one model")
      .describe("Models, by the name that callers ask for."),
    publicPrompts: z
      .record(name, publicPromptSchema)
      .default({})
      .describe("Prompts that are computed once for everyone."),
    policies: z.record(name, policySchema).default({}).describe("Rules for callers, by name."),
    mcpServers: z
      .record(serverName, mcpServerSchema)
      .default({})
      .describe("Tool servers that the gateway calls for agents."),
    mcp: mcpSettingsSchema.prefault({}).describe("Settings for all tool servers."),
    keys: z.array(keySchema).default([]).describe("API keys."),
    keysFile: z
      .string()
      .min(1)
      .optional()
      .describe("A file of more keys, which may change while the gateway runs."),
    issuers: z
      .record(name, issuerSchema)
      .default({})
      .describe("Identity providers whose JWTs are accepted."),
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
