import { z } from "zod";
import { positiveInt } from "../worker-settings.ts";

const MEBIBYTE = 1024 * 1024;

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
  /** Long agent runs reach a few thousand. Templates take time for each. */
  maxMessages: positiveInt.default(10_000),
  /** Past this a replica is refusing work or stuck, and more would only use our memory. */
  maxRequestsPerReplica: positiveInt.default(2048),
  /** Enough for the largest body on a slow link. */
  bodyTimeoutMs: positiveInt.default(60_000),
  /** Covers the engine's queue and a long prompt on a CPU. */
  firstTokenTimeoutMs: positiveInt.default(300_000),
  /** Between two events from the engine. Others' prefills can pause a stream for seconds. */
  stallTimeoutMs: positiveInt.default(120_000),
  /** A client that reads nothing for this long is holding the engine's memory for no one. */
  slowReaderTimeoutMs: positiveInt.default(30_000),
  /** How long a shutdown waits for replies in progress; under Kubernetes' 30 seconds. */
  drainTimeoutMs: positiveInt.default(25_000),
});

export type Limits = z.output<typeof limitsSchema>;
