import { availableParallelism } from "node:os";
import { z } from "zod";
import type { Outcome } from "../threads/outcome.ts";

export const DEFAULT_SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct";
export const TINY_SOURCE = "tiny";
export const TINY_NOTICE = "The model `tiny` has random weights: its words mean nothing.";
export const BLOCK_TOKENS = 16;
export const WEIGHT_FORMATS = ["fp32", "int8"] as const;
/** Each lane has a process, and lengthens the cycle for all. */
export const MAX_LANES = 16;
export const MAX_SLOT_MS = 10_000;
/** The lane of callers who have none of their own, and of everyone on a worker without lanes. */
export const COMMON_LANE = 0;

/** Token counts and times cross gRPC as 32-bit numbers, and timers overflow above this. */
export const MAX_INT32 = 2 ** 31 - 1;
export const positiveInt = z.int().positive().max(MAX_INT32);

/** What a worker is started with, from an `embedded` model entry or from `kvfence worker`'s flags. */
export const workerSettingsSchema = z.strictObject({
  source: z
    .string()
    .min(1)
    .default(DEFAULT_SOURCE)
    .describe("A hub name with an optional `@revision`, a folder, or `tiny`."),
  weights: z
    .enum(WEIGHT_FORMATS)
    .default("fp32")
    .describe("`int8` rounds the weights as they load."),
  cacheTokens: z
    .int()
    .nonnegative()
    .max(MAX_INT32)
    .default(32_768)
    .describe("The prefix cache, public prompts included. 0 turns it off."),
  eviction: z
    .enum(["fenced", "pooled"])
    .default("fenced")
    .describe("`pooled` is one LRU with no budgets, so callers can evict each other."),
  idleTtlMs: positiveInt.default(600_000).describe("How long an unused private block stays."),
  contextTokens: positiveInt
    .min(BLOCK_TOKENS)
    .optional()
    .describe("Prompt plus reply. By default the model's, up to 32768."),
  maxRunningRequests: positiveInt
    .default(8)
    .describe("The largest batch, for each lane. One user gets half."),
  threads: positiveInt.max(1024).optional().describe("By default the cores, up to 8."),
  executionProvider: z.string().min(1).default("cpu").describe("Passed to ONNX Runtime."),
  /** How many tenants have a lane. If any has, the other callers share one more. */
  lanes: z.int().nonnegative().max(MAX_LANES).default(0),
  laneSlotMs: positiveInt
    .max(MAX_SLOT_MS)
    .optional()
    .describe("A lane's slot. By default, measured at start."),
});

export type WorkerSettings = z.output<typeof workerSettingsSchema>;

export const workerTokenSchema = z
  .string()
  .regex(/^[!-~]{16,}$/, "expected at least 16 visible ASCII characters");

/** What the gateway asks of its embedded worker. */
export interface EmbeddedFunctions {
  /** Gives the port that it listens on, once its model is loaded. */
  start(settings: WorkerSettings, token: string): Promise<Outcome<number>>;
}

/** `owner/model`, or `owner/model@revision` with a commit, a tag or a branch. */
export function isHubName(source: string): boolean {
  return /^\w[\w.-]*\/\w[\w.-]*(@\w[\w./+-]*)?$/.test(source);
}

/** A small model's steps are bound by memory speed, and more threads only add waiting. */
const DEFAULT_MAX_THREADS = 8;

export function defaultThreads(): number {
  return Math.min(availableParallelism(), DEFAULT_MAX_THREADS);
}
