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

const PICKER_URL = /^grpcs?:\/\/(?:[\w.-]+|\[[\da-fA-F:.]+\]):\d{1,5}$/;

const budgetSchema = z
  .strictObject({
    tenant: name.describe("Whose it is."),
    user: name.optional().describe("Narrows it to this user of an API key."),
    capTokens: positiveInt.optional().describe("The most that it may fill."),
    reserveTokens: positiveInt.optional().describe("Room that is kept for it, even while empty."),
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
const MAX_FIM_TEMPLATE_LENGTH = 256;

/** What callers see of a model. */
const offerFields = {
  aliases: z
    .array(name)
    .default([])
    .describe(
      "Other names, with `*` for any text. An entry's own name wins, then the longest alias. Policies and logs use the entry's name.",
    ),
  fallback: z
    .array(name)
    .max(MAX_FALLBACKS)
    .default([])
    .describe(
      "Up to four models to try if this one fails before any output, or is too small for the prompt.",
    ),
  prices: pricesSchema.optional().describe("Prices of a million tokens, in any one currency."),
};

const commonFields = {
  ...offerFields,
  role: name.optional().describe("A role for every request, beside the caller's own."),
  recipient: name.optional().describe("Its name among a label's readers. By default, the entry's."),
  fimTemplate: z
    .string()
    .max(MAX_FIM_TEMPLATE_LENGTH)
    .refine(
      (template) => ["{prompt}", "{suffix}"].every((place) => template.split(place).length === 2),
      "expected {prompt} and {suffix}, once each",
    )
    .optional()
    .describe(
      "The prompt for a text completion with a `suffix`, holding `{prompt}` and `{suffix}`.",
    ),
  healthIntervalMs: positiveInt.min(50).default(2000).describe("Time between health checks."),
  warmIntervalMs: positiveInt
    .min(100)
    .max(86_400_000)
    .default(60_000)
    .describe("Time between warm-ups of public prompts."),
  budgets: z
    .array(budgetSchema)
    .default([])
    .describe("Cache budgets, on the worker or an engine with the plugin."),
  lanes: z
    .array(name, "expected a list of tenants, as in [acme, globex]")
    .max(MAX_LANES)
    .default([])
    .describe("Up to 16 tenants that each get a fixed share of every replica's time."),
};

const embeddedSchema = workerSettingsSchema.extend({
  engine: z.literal("embedded").describe("Runs the built-in worker as a child process."),
  ...commonFields,
});

const workerSchema = z.strictObject({
  engine: z.literal("worker").describe("Uses stand-alone workers."),
  urls: replicaList(normaliseWorkerUrl, "expected grpc://host:port or grpcs://host:port").describe(
    "`grpc://` or `grpcs://` replicas, each a URL or an object.",
  ),
  token: workerTokenSchema.describe("The workers' token, of at least 16 characters."),
  caFile: z.string().optional().describe("A PEM certificate authority for the workers."),
  ...commonFields,
});

const httpSchema = z
  .strictObject({
    engine: z.enum(["vllm", "sglang", "llamacpp", "openai"]).describe("The kind of server."),
    urls: replicaList(serverRootOf, `expected ${SERVER_URL_FORMS}`).describe(
      "Replicas, each a URL (with or without `/v1` or a path prefix) or an object.",
    ),
    upstreamModel: z
      .string()
      .min(1)
      .optional()
      .describe("The engine's name for the model. By default, the entry's."),
    task: z
      .enum(["generate", "embeddings", "rerank"])
      .default("generate")
      .describe("What the model does."),
    apiKey: credential.optional().describe("The engine's key."),
    caFile: z.string().optional().describe("A PEM certificate authority for the engine."),
    dataParallel: positiveInt
      .max(MAX_RANKS)
      .optional()
      .describe(
        "Ranks behind each URL. By default vLLM and SGLang are asked, and others have one.",
      ),
    picker: z
      .string()
      .regex(PICKER_URL, "expected grpc://host:port or grpcs://host:port")
      .optional()
      .describe("An endpoint picker, such as llm-d's, at `grpc://host:port` or `grpcs://`."),
    pickerCaFile: z.string().optional().describe("A PEM certificate authority for the picker."),
    pickerTimeoutMs: positiveInt
      .max(600_000)
      .default(1000)
      .describe("How long a request waits for the picker before the gateway routes it."),
    plugin: z
      .enum(["auto", "required", "off"])
      .default("auto")
      .describe("`auto` requires the plugin once it has been seen, or if there are `budgets`."),
    contextTokens: positiveInt
      .optional()
      .describe("The context that `/v1/models` reports. By default, the engine's."),
    maxRunningRequests: positiveInt
      .default(256)
      .describe("How many it runs at once, for padding, lanes and priority. llama.cpp is asked."),
    lanePacing: lanePacingSchema.prefault({}).describe("The terms of each lane."),
    images: z
      .boolean()
      .default(true)
      .describe("`false` saves a refused attempt on a model that reads none."),
    publicMode: z
      .enum(["marker", "copy"])
      .default("marker")
      .describe("`copy` shares no prompt, and so adds no marker."),
    verify: z
      .boolean()
      .default(true)
      .describe(
        "`false` trusts replicas without a probe, giving up P6. Requests are still proved.",
      ),
    cache: z
      .enum(["prefix", "none"])
      .default("prefix")
      .describe(
        "`none` declares that nothing is reused, which is probed. On llama.cpp it turns reuse off.",
      ),
    templateArguments: z
      .record(z.string(), z.unknown())
      .default({})
      .describe("Sent as `chat_template_kwargs` with every chat."),
    allowFields: z
      .array(
        z.string().refine(mayReachEngine, "this field could steer the cache or change the prompt"),
      )
      .default([])
      .describe(
        "More sampling fields that callers may send. Known unsafe ones are refused; judge others yourself.",
      ),
    hangTimeoutMs: positiveInt
      .min(60)
      .default(6000)
      .describe(
        "How long a replica may generate nothing, beyond a prefill, before it is left out.",
      ),
    probeIntervalMs: positiveInt
      .min(100)
      .optional()
      .describe("Time between probes: by default 60000, or 300000 on llama.cpp."),
    probeTimeoutMs: positiveInt.default(120_000).describe("For one request of a probe or warm-up."),
    verdictTtlMs: positiveInt
      .default(900_000)
      .describe("How long a verdict counts while later probes prove nothing."),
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
    error: "the plugin needs engine: vllm or sglang, and task: generate, with its prefix cache on",
    path: ["plugin"],
  })
  .refine((entry) => entry.budgets.length === 0 || canTakePlugin(entry), {
    error: "only the built-in worker, and vLLM or SGLang with the plugin, can keep budgets",
    path: ["budgets"],
  })
  .refine(({ picker, task }) => picker === undefined || task === "generate", {
    error: "a picker needs task: generate",
    path: ["picker"],
  })
  .refine(({ picker, pickerCaFile }) => !pickerCaFile || picker?.startsWith("grpcs:"), {
    error: "expected a picker at grpcs://host:port",
    path: ["pickerCaFile"],
  })
  .refine(({ probeIntervalMs = 0, verdictTtlMs }) => probeIntervalMs < verdictTtlMs, {
    error: "expected less than verdictTtlMs, or proofs would run out between probes",
    path: ["probeIntervalMs"],
  });

const loraSchema = z.strictObject({
  engine: z.literal("lora").describe("A LoRA adapter."),
  base: name.describe("The entry whose servers have loaded it."),
  upstreamModel: z
    .string()
    .min(1)
    .optional()
    .describe("Their name for it. By default, the entry's."),
  sharesPrompts: z
    .boolean()
    .default(true)
    .describe("With vLLM's plugin, it gets its own pinned copy of each public prompt."),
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
    (entry.engine === "vllm" || entry.engine === "sglang") &&
    entry.task === "generate" &&
    entry.plugin !== "off" &&
    entry.cache !== "none"
  );
}

export function isHttpModel(entry: ModelEntry): entry is HttpModel {
  return entry.engine !== "embedded" && entry.engine !== "worker";
}

export function splitsPrefill(entry: ModelEntry): boolean {
  return "urls" in entry && entry.urls.some(({ prefill }) => prefill);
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
