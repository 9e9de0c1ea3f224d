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
  /** The entry of `issuers` whose tokens this endpoint takes. No other's is sent to it. */
  issuer: name,
  url: url.refine(isSafeLocation, "expected an https:// URL"),
  clientId: name,
  clientSecret: credential,
  actorToken: credential.optional(),
  audience: z.string().min(1).optional(),
  scope: z.string().min(1).optional(),
});

export const mcpServerSchema = z
  .strictObject({
    url,
    headers: headers.default({}),
    /** They hold no secret, and so are not removed from results. */
    plainHeaders: headers.optional(),
    tenantHeaders: z.record(name, headers).optional(),
    exchange: exchangeSchema.optional(),
    caFile: z.string().min(1).optional(),
    timeoutMs: positiveInt.default(2 * MINUTE_MS),
    maxResultBytes: positiveInt.max(32 * MEBIBYTE).default(4 * MEBIBYTE),
    /** For each user. A looping agent should not be able to spend the operator's quota there. */
    callsPerMinute: positiveInt.default(600),
    /** How old its list of tools may be when one is called. */
    listTtlMs: z.int().min(0).default(2000),
  })
  .refine(({ url: text, caFile }) => caFile === undefined || /^https:/i.test(text), {
    error: "a certificate authority needs an https:// URL",
    path: ["caFile"],
  });

export const mcpSettingsSchema = z.strictObject({
  lockFile: z.string().min(1).default("tools.lock.json"),
  /** A person may leave an agent at a prompt overnight, between a call's proposal and its dispatch. */
  liveSessionMs: positiveInt.default(24 * 60 * MINUTE_MS),
  /** For each tenant. */
  maxHandles: positiveInt.max(10_000).default(1000),
  maxHandleBytes: positiveInt.default(64 * MEBIBYTE),
  maxExcerptCharacters: positiveInt.default(2000),
  approvalTtlMs: positiveInt.default(15 * MINUTE_MS),
  /** Under the minute after which MCP clients give up. */
  approvalWaitMs: z.int().min(0).default(45_000),
  reader: z
    .strictObject({
      model: name,
      schemas: z
        .record(name, z.record(z.string(), z.unknown()))
        .refine((schemas) => Object.keys(schemas).length > 0, "expected at least one schema"),
      maxCharacters: positiveInt.default(16_000),
    })
    .optional(),
});

export type McpServer = z.output<typeof mcpServerSchema>;
export type McpSettings = z.output<typeof mcpSettingsSchema>;
export type TokenExchange = z.output<typeof exchangeSchema>;
