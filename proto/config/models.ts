import { z } from "zod";
import { formatAddress, parseAddress } from "../input/address.ts";
import { SERVER_URL_FORMS, serverRootOf } from "../input/server-url.ts";
import {
  MAX_LANES,
  positiveInt,
  workerSettingsSchema,
  workerTokenSchema,
} from "../worker/settings.ts";
import { mayReachEngine } from "./engine-fields.ts";
import { credential, name, replicaList } from "./fields.ts";
import { lanePacingSchema } from "./padding.ts";
import { pricesSchema } from "./usage.ts";

/** By default, one among several may fill this much of the unreserved room in the level above. */
export const DEFAULT_SHARE = 0.5;

export const MAX_RANKS = 1024;

const budgetSchema = z
  .strictObject({
    tenant: name,
    user: name.optional(),
    capTokens: positiveInt.optional(),
    reserveTokens: positiveInt.optional(),
  })
  .refine(({ capTokens, reserveTokens }) => (capTokens ?? reserveTokens) !== undefined, {
    error: "expected capTokens, reserveTokens or both",
  })
  .refine(
    ({ capTokens = Number.POSITIVE_INFINITY, reserveTokens = 0 }) => reserveTokens <= capTokens,
    {
      error: "a reserve cannot be larger than its cap",
      path: ["reserveTokens"],
    },
  );

const MAX_FALLBACKS = 4;

/** What callers see of a model. */
const offerFields = {
  /** Other names that callers may use for it, where `*` stands for any text. */
  aliases: z.array(name).default([]),
  /** The models to try in turn if this one fails before any output. */
  fallback: z.array(name).max(MAX_FALLBACKS).default([]),
  prices: pricesSchema.optional(),
};

const commonFields = {
  ...offerFields,
  /** For runtimes that use one key for every role. */
  role: name.optional(),
  /** Its name among the readers of a label. By default, the entry's own. */
  recipient: name.optional(),
  healthIntervalMs: positiveInt.min(50).default(2000),
  /** How often public prompts are warmed again, whether or not anyone used them. */
  warmIntervalMs: positiveInt.min(100).max(86_400_000).default(60_000),
  budgets: z.array(budgetSchema).default([]),
  /** The tenants that get a fixed share of each replica's time. */
  lanes: z
    .array(name, "expected a list of tenants, as in [acme, globex]")
    .max(MAX_LANES)
    .default([]),
};

const embeddedSchema = workerSettingsSchema.extend({
  engine: z.literal("embedded"),
  ...commonFields,
});

const workerSchema = z.strictObject({
  engine: z.literal("worker"),
  urls: replicaList(normaliseWorkerUrl, "expected grpc://host:port or grpcs://host:port"),
  token: workerTokenSchema,
  /** The certificate authority for `grpcs://` workers, if the system's do not cover them. */
  caFile: z.string().optional(),
  ...commonFields,
});

const httpSchema = z
  .strictObject({
    engine: z.enum(["vllm", "sglang", "llamacpp", "openai"]),
    urls: replicaList(serverRootOf, `expected ${SERVER_URL_FORMS}`),
    upstreamModel: z.string().min(1).optional(),
    task: z.enum(["generate", "embeddings", "rerank"]).default("generate"),
    apiKey: credential.optional(),
    caFile: z.string().optional(),
    /** The data-parallel ranks behind each URL, where the engine does not say. */
    dataParallel: positiveInt.max(MAX_RANKS).optional(),
    /** Whether to use kvfence's plugin in vLLM: where it is found, always, or never. */
    plugin: z.enum(["auto", "required", "off"]).default("auto"),
    /** For `/v1/models`, where the engine does not say. */
    contextTokens: positiveInt.optional(),
    /** For padding and lanes: how many requests the engine runs at once, where it does not say. */
    maxRunningRequests: positiveInt.default(256),
    lanePacing: lanePacingSchema.prefault({}),
    /** False spares a model that reads no images a refused attempt at each one. */
    images: z.boolean().default(true),
    publicMode: z.enum(["marker", "copy"]).default("marker"),
    verify: z.boolean().default(true),
    cache: z.enum(["prefix", "none"]).default("prefix"),
    templateArguments: z.record(z.string(), z.unknown()).default({}),
    allowFields: z
      .array(
        z.string().refine(mayReachEngine, "this field could steer the cache or change the prompt"),
      )
      .default([]),
    probeIntervalMs: positiveInt.min(100).optional(),
    /** For one request of a probe or a warm-up. */
    probeTimeoutMs: positiveInt.default(120_000),
    /** How long a proof counts while later probes prove nothing. */
    verdictTtlMs: positiveInt.default(900_000),
    ...commonFields,
  })
  .refine(({ engine, publicMode }) => engine !== "llamacpp" || publicMode === "marker", {
    error: "llama.cpp has no salt, so it cannot do without the marker",
    path: ["publicMode"],
  })
  .refine(({ engine, dataParallel = 1 }) => engine !== "llamacpp" || dataParallel === 1, {
    error: "llama.cpp has no data-parallel ranks; list each server's URL",
    path: ["dataParallel"],
  })
  .refine((entry) => entry.plugin !== "required" || canTakePlugin(entry), {
    error: "the plugin needs engine: vllm and task: generate, with its prefix cache on",
    path: ["plugin"],
  })
  .refine((entry) => entry.budgets.length === 0 || canTakePlugin(entry), {
    error: "only the built-in worker and vLLM with the plugin can keep budgets",
    path: ["budgets"],
  })
  .refine(({ probeIntervalMs = 0, verdictTtlMs }) => probeIntervalMs < verdictTtlMs, {
    error: "expected less than verdictTtlMs, or proofs would run out between probes",
    path: ["probeIntervalMs"],
  });

/** A LoRA adapter that the servers of `base` have loaded. */
const loraSchema = z.strictObject({
  engine: z.literal("lora"),
  base: name,
  upstreamModel: z.string().min(1).optional(),
  ...offerFields,
});

export const modelSchema = z.discriminatedUnion(
  "engine",
  [embeddedSchema, workerSchema, httpSchema, loraSchema],
  {
    error: "expected an engine: embedded, worker, vllm, sglang, llamacpp, openai or lora",
  },
);

export type HttpModel = z.output<typeof httpSchema>;
export type Budget = z.output<typeof budgetSchema>;
export type EmbeddedModel = z.output<typeof embeddedSchema>;
export type WorkerModel = z.output<typeof workerSchema>;
export type LoraModel = z.output<typeof loraSchema>;
/** One that has servers of its own. */
export type ModelEntry = EmbeddedModel | WorkerModel | HttpModel;
export type Task = HttpModel["task"];

export function canTakePlugin(
  entry: Record<"engine" | "plugin" | "cache" | "task", string>,
): boolean {
  return (
    entry.engine === "vllm" &&
    entry.task === "generate" &&
    entry.plugin !== "off" &&
    entry.cache !== "none"
  );
}

export function isHttpModel(entry: ModelEntry): entry is HttpModel {
  return entry.engine !== "embedded" && entry.engine !== "worker";
}

/** The worker keeps its own lanes. On any other engine the gateway does. */
export function pacesLanes(entry: ModelEntry): boolean {
  return isHttpModel(entry) && entry.lanes.length > 0;
}

/** Users' reserves lie inside their tenant's, and each takes whole blocks. */
export function reservedTokens(budgets: readonly Budget[], blockTokens: number): number {
  const sum = (some: readonly Budget[]): number =>
    some.reduce(
      (total, { reserveTokens = 0 }) => total + Math.ceil(reserveTokens / blockTokens),
      0,
    );

  let blocks = 0;
  for (const tenant of new Set(budgets.map((budget) => budget.tenant))) {
    const own = budgets.filter((budget) => budget.tenant === tenant);
    const tenantBlocks = sum(own.filter(({ user }) => user === undefined));
    blocks += Math.max(tenantBlocks, sum(own) - tenantBlocks);
  }
  return blocks * blockTokens;
}

function normaliseWorkerUrl(text: string): string | undefined {
  const match = /^(?:(?:grpc|http)(s?):\/\/)?([^/]+)\/?$/.exec(text);
  const address = parseAddress(match?.[2] ?? "");
  return address && `grpc${match?.[1] ?? ""}://${formatAddress(address)}`;
}
