import { z } from "zod";
import { SERVER_URL_FORMS, serverRootOf } from "../input/server-url.ts";
import { positiveInt } from "../worker/settings.ts";
import { credential, name } from "./fields.ts";
import { isSafeLocation } from "./issuers.ts";

const MEBIBYTE = 1024 * 1024;
const MINUTE_MS = 60_000;

/** The gateway's own tools are named as if a server of this name had them. */
export const OWN_SERVER = "kvfence";

/** A tool is named SERVER__TOOL, so a server's name must not run into the separator. */
export const serverName = z
  .string()
  .max(64)
  .regex(
    /^[a-zA-Z0-9-]+(_[a-zA-Z0-9-]+)*$/,
    "expected letters, digits, - and single _ between them",
  )
  .refine((text) => text !== OWN_SERVER, "this name is for the gateway's own tools");

const url = z
  .string()
  .refine((text) => serverRootOf(text) !== undefined, `expected ${SERVER_URL_FORMS}`);

const headers = z.record(
  z.string().regex(/^[\w-]+$/, "expected a header's name"),
  z.string().regex(/^[!-~]([ -~]*[!-~])?$/, "expected visible ASCII, with no line break"),
);

const exchangeSchema = z.strictObject({
  issuer: name.describe("The entry of `issuers` whose tokens are exchanged."),
  url: url.refine(isSafeLocation, "expected an https:// URL").describe("The token endpoint."),
  clientId: name.describe("The gateway's client id."),
  clientSecret: credential.describe("Its secret."),
  actorToken: credential.optional().describe("Sent as `actor_token`."),
  audience: z.string().min(1).optional().describe("Sent as `audience`."),
  scope: z.string().min(1).optional().describe("Sent as `scope`."),
});

export const mcpServerSchema = z
  .strictObject({
    url: url.describe("A Streamable HTTP endpoint."),
    headers: headers.default({}).describe("Credentials, which are removed from results."),
    plainHeaders: headers.optional().describe("Headers that hold no secret, and stay in results."),
    tenantHeaders: z.record(name, headers).optional().describe("Credentials for each tenant."),
    exchange: exchangeSchema
      .optional()
      .describe("Exchanges a caller's token for the server's (RFC 8693)."),
    caFile: z.string().min(1).optional().describe("A PEM certificate authority."),
    timeoutMs: positiveInt.default(2 * MINUTE_MS).describe("For one call."),
    maxResultBytes: positiveInt
      .max(32 * MEBIBYTE)
      .default(4 * MEBIBYTE)
      .describe("For one answer, with its progress."),
    callsPerMinute: positiveInt
      .default(600)
      .describe("For each user, so that a looping agent cannot spend your quota."),
    listTtlMs: z.int().min(0).default(2000).describe("How old its list of tools may be at a call."),
  })
  .refine(({ url: text, caFile }) => caFile === undefined || /^https:/i.test(text), {
    error: "a certificate authority needs an https:// URL",
    path: ["caFile"],
  });

const signInSchema = z.strictObject({
  url: z
    .string()
    .regex(/^https?:\/\/[\w.:[\]-]+(\/[\w.~-]+)*\/mcp$/, "expected a URL that ends in /mcp")
    .refine((text) => URL.canParse(text) && isSafeLocation(text), "expected an https:// URL")
    .describe("Where clients reach `/mcp`."),
  issuers: z.array(name).min(1).describe("Entries of `issuers`. Most clients use the first."),
  scopes: z.array(z.string().min(1)).min(1).optional().describe("What clients should ask for."),
});

export const mcpSettingsSchema = z.strictObject({
  signIn: signInSchema.optional().describe("Tells clients where to get a token (RFC 9728)."),
  lockFile: z.string().min(1).default("tools.lock.json").describe("The pinned tool definitions."),
  liveSessionMs: positiveInt
    .default(24 * 60 * MINUTE_MS)
    .describe("How long an idle session still binds calls that name none."),
  maxHandles: positiveInt.max(10_000).default(1000).describe("For each tenant."),
  maxHandleBytes: positiveInt.default(64 * MEBIBYTE).describe("For each tenant."),
  maxExcerptCharacters: positiveInt.default(2000).describe("For one call of `kvfence__excerpt`."),
  approvalTtlMs: positiveInt
    .default(15 * MINUTE_MS)
    .describe("How long a held call can be approved and used."),
  approvalWaitMs: z
    .int()
    .min(0)
    .default(45_000)
    .describe("How long a held call waits. MCP clients give up after a minute."),
  reader: z
    .strictObject({
      model: name.describe("Its entry in `models`."),
      schemas: z
        .record(name, z.record(z.string(), z.unknown()))
        .refine((schemas) => Object.keys(schemas).length > 0, "expected at least one schema")
        .describe("The JSON Schemas of its answers, by name."),
      maxCharacters: positiveInt.default(16_000).describe("How much it reads at once."),
    })
    .optional()
    .describe("The reader behind `kvfence__ask`."),
});

export type McpServer = z.output<typeof mcpServerSchema>;
export type McpSettings = z.output<typeof mcpSettingsSchema>;
export type TokenExchange = z.output<typeof exchangeSchema>;
