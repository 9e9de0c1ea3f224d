import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { name } from "./fields.ts";
import { rateSchema } from "./rates.ts";

const MEBIBYTE = 1024 * 1024;
const DAY_MS = 24 * 60 * 60_000;

/** Every bound on the request path, with its default and its reason. */
export const limitsSchema = z.strictObject({
  /** After decompression. A million tokens of prose is about 4 MiB. */
  maxBodyBytes: positiveInt.max(64 * MEBIBYTE).default(8 * MEBIBYTE),
  /** A reply that is not streamed is held whole, and padding holds output back. */
  maxReplyBytes: positiveInt.default(16 * MEBIBYTE),
  /** Real schemas nest a dozen levels. Far deeper ones overflow the stack of whatever walks them. */
  maxJsonDepth: positiveInt.max(1000).default(64),
  /** Checking a value blocks every other request for about a microsecond. */
  maxJsonValues: positiveInt.default(200_000),
  /** Different names in one body. Each new one takes microseconds to parse, and again to write. */
  maxJsonKeys: positiveInt.default(20_000),
  /** Long agent runs reach a few thousand. Templates take time for each. */
  maxMessages: positiveInt.default(10_000),
  /** Four times what OpenAI's API takes. */
  maxTools: positiveInt.default(512),
  /** A runtime that has more can join them first. */
  maxLabels: positiveInt.default(1024),
  /** Sources, and readers, once labels are joined. Each source is looked up among the retractions. */
  maxLabelNames: positiveInt.default(1024),
  /** How long a session's label is kept after its last request. Agents keep a month of history. */
  sessionTtlMs: z
    .int()
    .min(1)
    .max(3650 * DAY_MS)
    .default(30 * DAY_MS),
  /** Labelled sessions of one user. Past this, those unused for longest are dropped. */
  maxSessionsPerUser: positiveInt.default(10_000),
  /** Each open request takes about 100 KB besides its body. */
  maxRequests: positiveInt.default(4096),
  /** Of places, a replica's seats and buffered bytes, what one tenant may hold if there are others. */
  tenantShare: z.number().gt(0).max(1).default(0.5),
  /** One key may be a whole application, so by default it may have half of `maxRequests`. */
  maxRequestsPerParty: positiveInt.optional(),
  /** A queue absorbs a burst. One longer than the work in progress only adds to every wait. */
  maxQueuedRequests: z.int().min(0).default(2048),
  maxQueuedPerParty: z.int().min(0).default(512),
  /** Past this, a client does better to try another gateway. */
  maxQueueWaitMs: positiveInt.default(10_000),
  /** Bodies and held replies together. They take about three times this in memory. */
  maxBufferedBytes: positiveInt.default(256 * MEBIBYTE),
  /** Off unless given: only the operator knows what is fair. */
  keyRate: rateSchema.optional(),
  tenantRate: rateSchema.optional(),
  /** In place of `tenantRate`, for the tenants named. */
  tenantRates: z.record(name, rateSchema).default({}),
  /** Past this a replica is refusing work or stuck, and more would only use our memory. */
  maxRequestsPerReplica: positiveInt.default(2048),
  /** Headers fit in a few packets. */
  headersTimeoutMs: positiveInt.max(300_000).default(20_000),
  /** Enough for the largest body on a slow link. */
  bodyTimeoutMs: positiveInt.default(60_000),
  /** Lets a lost packet be sent again twice. */
  connectTimeoutMs: positiveInt.default(5000),
  /** Covers the engine's queue and a long prompt on a CPU. */
  firstTokenTimeoutMs: positiveInt.default(300_000),
  /** Between two events from the engine. Others' prefills can pause a stream for seconds. */
  stallTimeoutMs: positiveInt.default(120_000),
  /** A client that reads nothing for this long is holding the engine's memory for no one. */
  slowReaderTimeoutMs: positiveInt.default(30_000),
  /** Well under the 60 seconds of silence after which proxies commonly close a connection. */
  keepAliveIntervalMs: positiveInt.default(15_000),
  /** How long a shutdown still takes new requests, for a load balancer to see `/readyz` fail. */
  drainDelayMs: z.int().min(0).default(0),
  /** How long a shutdown waits for replies in progress; under Kubernetes' 30 seconds. */
  drainTimeoutMs: positiveInt.default(25_000),
});

export type Limits = z.output<typeof limitsSchema>;
