import { loadConfig } from "../../proto/config/load.ts";
import { canTakePlugin, isHttpModel, type ModelEntry } from "../../proto/config/models.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { defaultThreads, TINY_SOURCE } from "../../proto/worker/settings.ts";
import { freeBlocksOf } from "./free-blocks.ts";

/** The model that the designs are run on. */
export interface Target {
  readonly description: string;
  readonly entry: object;
  /** Request fields that make every reply as long as asked, where the engine has such. */
  readonly fixedLengthFields: Readonly<Record<string, unknown>>;
  /** Called once the gateway that had this secret has stopped. */
  readonly cleanUp?: (secret: string) => Promise<void>;
}

/** Enough that no design evicts during its workload. Memory is taken only as it fills. */
const TINY_CACHE_TOKENS = 1_048_576;

export function targetOf(configPath: string | undefined, modelName: string | undefined): Target {
  if (configPath === undefined) {
    if (modelName !== undefined) throw new InputError("--model needs --config");
    // One core is left for the gateway and the client, whose timing is being measured.
    const entry = {
      engine: "embedded",
      source: TINY_SOURCE,
      cacheTokens: TINY_CACHE_TOKENS,
      threads: Math.max(1, defaultThreads() - 1),
    };
    return {
      description: "tiny, on the embedded worker",
      entry,
      fixedLengthFields: { ignore_eos: true },
    };
  }
  const { models } = loadConfig(configPath);
  const names = Object.keys(models);
  const name = modelName ?? (names.length === 1 ? names[0] : undefined);
  const entry = names.includes(name ?? "") ? models[name ?? ""] : undefined;
  if (name === undefined || entry === undefined)
    throw new InputError(`choose a model with --model: ${names.join(", ")}`);
  const url = urlOf(entry);
  const mayKeepBlocks = url !== undefined && isHttpModel(entry) && canTakePlugin(entry);
  return {
    cleanUp: mayKeepBlocks ? (secret) => freeBlocksOf(secret, entry, url) : undefined,
    description: `${name}, on ${entry.engine}`,
    entry: forBench(name, entry),
    fixedLengthFields: entry.engine === "openai" ? {} : { ignore_eos: true },
  };
}

/** One replica, so that a probe always meets the victim's cache. */
function urlOf(entry: ModelEntry): string | undefined {
  if (entry.engine === "embedded") return undefined;
  return (entry.urls.find(({ pool }) => pool === undefined) ?? entry.urls[0])?.url;
}

/** With none of the config's own tenants. */
function forBench(name: string, entry: ModelEntry): object {
  if (entry.engine === "embedded") return { ...entry, budgets: [] };
  const urls = [urlOf(entry)];
  if (!isHttpModel(entry)) return { ...entry, urls, budgets: [] };
  return {
    ...entry,
    urls,
    budgets: [],
    upstreamModel: entry.upstreamModel ?? name,
    allowFields: ["ignore_eos"],
  };
}
