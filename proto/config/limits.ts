import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { name } from "./fields.ts";
import { rateSchema } from "./rates.ts";

const MEBIBYTE = 1024 * 1024;
const DAY_MS = 24 * 60 * 60_000;

/** Every bound on the request path. */
export const limitsSchema = z.strictObject({
  maxBodyBytes: positiveInt
    .max(64 * MEBIBYTE)
    .default(8 * MEBIBYTE)
    .describe("Before and after decompression. A million tokens of prose is about 4 MiB."),
  maxReplyBytes: positiveInt
    .default(16 * MEBIBYTE)
    .describe("For a reply that is held: not streamed, padded, or a checked call."),
  maxJsonDepth: positiveInt
    .max(1000)
    .default(64)
    .describe("A body's nesting. Far more would overflow the stack."),
  maxJsonValues: positiveInt
    .default(200_000)
    .describe("Values in a body. Checking them blocks other requests."),
  maxJsonKeys: positiveInt
    .default(20_000)
    .describe("Distinct names in a body over 64 KB. Each is slow to parse."),
  maxMessages: positiveInt
    .default(10_000)
    .describe("In a request. Long agent runs reach a few thousand."),
  maxChoices: positiveInt.default(128).describe("In a request: `n` times the number of prompts."),
  maxScoredTokens: z
    .int()
    .min(0)
    .max(65_536)
    .default(8192)
    .describe("In a prompt whose log probabilities are asked for. 0 refuses all such requests."),
  maxTools: positiveInt.default(512).describe("In a request."),
  maxLabels: positiveInt.default(1024).describe("In a request."),
  maxLabelNames: positiveInt
    .default(1024)
    .describe("Sources, and readers, once labels are joined. Each source costs a lookup."),
  sessionTtlMs: z
    .int()
    .min(1)
    .max(3650 * DAY_MS)
    .default(30 * DAY_MS)
    .describe("How long an unused session's label is kept. Agents resume for about a month."),
  maxSessionsPerUser: positiveInt
    .default(10_000)
    .describe(
      "For each user, and each of its 4,096 groups of end users. The oldest labels are then lost.",
    ),
  maxPrefixesPerTenant: positiveInt
    .default(4096)
    .describe("Registered by a tenant's applications. Every gateway keeps them in memory."),
  maxPrefixBytes: positiveInt
    .max(16 * MEBIBYTE)
    .default(MEBIBYTE)
    .describe("One prefix, as JSON. The default is about 250,000 tokens of prose."),
  maxPrefixBytesPerTenant: positiveInt
    .default(32 * MEBIBYTE)
    .describe("All of a tenant's prefixes. An engine's cache usually fills first."),
  prefixChangesPerMinute: positiveInt
    .default(4096)
    .describe("A tenant's registrations and deletions. Repeating one that is warm is free."),
  storedResponseTtlMs: positiveInt
    .max(30 * DAY_MS)
    .default(2 * 60 * 60_000)
    .describe("How long a Responses turn is kept. Use in the second half of that time renews it."),
  storedResponseBytesPerHour: z
    .int()
    .min(0)
    .default(256 * MEBIBYTE)
    .describe("What a tenant's Responses turns may add to the state store. 0 stores none."),
  maxRequests: positiveInt
    .default(4096)
    .describe("Open requests, each of which takes memory. More are queued."),
  tenantShare: z
    .number()
    .gt(0)
    .max(1)
    .default(0.5)
    .describe("The part of each limit on load that one tenant among several may hold."),
  maxRequestsPerParty: positiveInt
    .optional()
    .describe(
      "One user's open requests. By default half of `maxRequests`, or less beside other tenants.",
    ),
  maxQueuedRequests: z
    .int()
    .min(0)
    .default(2048)
    .describe("A longer queue only adds to every wait."),
  maxQueuedPerParty: z.int().min(0).default(512).describe("One user's queued requests."),
  maxQueueWaitMs: positiveInt
    .default(10_000)
    .describe("How long a request waits for room in the gateway, on a replica or in its budget."),
  maxBufferedBytes: positiveInt
    .default(256 * MEBIBYTE)
    .describe("Bodies and held replies, which take about three times this in memory."),
  keyRate: rateSchema.optional().describe("For each key, and each user of tokens."),
  tenantRate: rateSchema.optional().describe("For each tenant."),
  tenantRates: z
    .record(name, rateSchema)
    .default({})
    .describe("Replaces `tenantRate` for the tenants named."),
  maxRequestsPerReplica: positiveInt
    .default(2048)
    .describe("Past this a replica counts as stuck, and another is tried."),
  headersTimeoutMs: positiveInt
    .max(300_000)
    .default(20_000)
    .describe("For a caller's headers and TLS handshake."),
  bodyTimeoutMs: positiveInt.default(60_000).describe("Allows the largest body on a slow link."),
  connectTimeoutMs: positiveInt
    .default(5000)
    .describe("To an HTTP engine. Allows two lost packets."),
  firstTokenTimeoutMs: positiveInt
    .default(300_000)
    .describe("Covers the engine's queue, and a long prompt on a CPU."),
  stallTimeoutMs: positiveInt
    .default(120_000)
    .describe("Between an engine's events. Others' prompts can pause a stream."),
  slowReaderTimeoutMs: positiveInt
    .default(30_000)
    .describe("Drops a client that reads nothing, to free the engine's memory."),
  keepAliveIntervalMs: positiveInt
    .default(15_000)
    .describe("Between comment lines on a stream. Proxies often close after 60 silent seconds."),
  drainDelayMs: z
    .int()
    .min(0)
    .default(0)
    .describe("How long a stopping gateway still takes requests."),
  drainTimeoutMs: positiveInt
    .default(25_000)
    .describe("How long it then waits for them. Kubernetes allows 30 seconds."),
});

export type Limits = z.output<typeof limitsSchema>;
