import { limitsSchema } from "../../../proto/config/limits.ts";
import { type HttpModel, modelSchema, type Task } from "../../../proto/config/models.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import { hasPlugin } from "../../engines/http/engine.ts";
import { EngineClient } from "../../engines/http/wire/client/client.ts";
import {
  ConnectionError,
  reasonOf,
  StatusError,
} from "../../engines/http/wire/client/engine-errors.ts";
import { Adapter } from "../../engines/http/wire/generation/adapter.ts";
import { readIdentity } from "../../engines/http/wire/server/fingerprint.ts";
import {
  namesOf,
  readServedModels,
  type ServedModel,
} from "../../engines/http/wire/server/served-models.ts";
import { findTask, type MissingFlag, readLaunchFlags } from "./trials.ts";

/** Each is tried and probed, and a server that loads models on demand would load them all. */
const MAX_UNCHOSEN_MODELS = 4;

/** Each begins the `owned_by` of its models with its own name. */
const KNOWN_ENGINES = ["vllm", "sglang", "llamacpp"] as const;

export interface EngineQuery {
  readonly url: string;
  readonly apiKey?: string;
  readonly engine?: HttpModel["engine"];
  readonly modelNames?: readonly string[];
}

export interface FoundModel {
  readonly name: string;
  readonly aliases: readonly string[];
  readonly adapters: readonly string[];
  readonly task: Task;
}

export interface Survey {
  readonly url: string;
  readonly engine: HttpModel["engine"];
  readonly version: string | undefined;
  readonly hasPlugin: boolean;
  /** False only on the engine's own word. */
  readonly hasCache: boolean;
  readonly models: readonly FoundModel[];
  readonly missingFlags: readonly MissingFlag[];
}

/** Asks a server what it is and what it serves. Whether it isolates is for `doctor` to find. */
export async function surveyEngine(query: EngineQuery): Promise<Survey> {
  const client = new EngineClient({
    url: query.url,
    apiKey: query.apiKey,
    hostname: undefined,
    certificateAuthority: undefined,
    connectTimeoutMs: limitsSchema.parse({}).connectTimeoutMs,
    keepsConnections: false,
  });
  try {
    return await survey(client, query);
  } catch (error) {
    throw failureOf(error, query);
  } finally {
    await client.close();
  }
}

async function survey(client: EngineClient, query: EngineQuery): Promise<Survey> {
  const { url, apiKey, modelNames } = query;
  const { signal } = new AbortController();
  const served = await readServedModels(client, signal);
  if (served === undefined) throw notAnEngine(url);
  const owner = served[0]?.owned_by ?? "";
  const engine = query.engine ?? KNOWN_ENGINES.find((name) => owner.startsWith(name)) ?? "openai";
  const adapterOf = (upstreamModel: string, task?: Task): Adapter => {
    const entry = modelSchema.parse({ engine, urls: [url], apiKey, upstreamModel, task });
    return new Adapter(entry as HttpModel, client);
  };

  const models: FoundModel[] = [];
  for (const model of chooseModels(served, modelNames)) {
    models.push({ ...model, task: await findTask(adapterOf(model.name), signal) });
  }
  const main = models.find(({ task }) => task === "generate") ?? models[0];
  if (main === undefined) throw new Error(`${url} lists no model. Load one, and run this again.`);
  const adapter = adapterOf(main.name, main.task);
  // This comes first, since the plugin is called in another way behind vLLM's Rust frontend.
  const { version } = await readIdentity(adapter, signal);
  const flags = await readLaunchFlags(adapter, signal);
  return { url, engine, version, hasPlugin: await hasPlugin(adapter, signal), models, ...flags };
}

/** One for each set of weights, with its other names and its LoRA adapters. */
function chooseModels(
  served: readonly ServedModel[],
  wanted: readonly string[] | undefined,
): Omit<FoundModel, "task">[] {
  const byRoot = new Map<string, string[]>();
  for (const { id, root } of served.filter(({ parent }) => !parent)) {
    byRoot.set(root ?? id, [...(byRoot.get(root ?? id) ?? []), id]);
  }
  const models = Array.from(byRoot, ([root, names]) => ({
    name: names[0] as string,
    // In an alias, a star would stand for any text.
    aliases: names.slice(1).filter((name) => !name.includes("*")),
    adapters: served
      .filter(({ parent }) => parent && [root, ...names].includes(parent))
      .map(({ id }) => id),
  }));

  if (wanted === undefined) {
    if (models.length <= MAX_UNCHOSEN_MODELS) return models;
    throw new InputError(`the engine serves ${namesOf(served)}. Choose among them with --model.`);
  }
  const chosen = wanted.map((given) => {
    const model = models.find(({ name, aliases, adapters }) =>
      [name, ...aliases, ...adapters].includes(given),
    );
    if (model) return model;
    throw new InputError(`--model: the engine has no ${given}. It serves ${namesOf(served)}.`);
  });
  return [...new Set(chosen)];
}

function notAnEngine(url: string): InputError {
  return new InputError(`--url: ${url}/v1/models is not a list of models. Give the engine's URL.`);
}

function failureOf(error: unknown, { url, apiKey }: EngineQuery): Error {
  const status = error instanceof StatusError ? error.engineStatus : undefined;
  if (status === 401 || status === 403) {
    const problem = apiKey === undefined ? "needs its API key" : "refused that API key";
    return new InputError(`${url} ${problem}. Give it in KVFENCE_ENGINE_KEY, or with --key.`);
  }
  if (status !== undefined && status < 429) return notAnEngine(url);
  if (status !== 503 && !(error instanceof ConnectionError)) {
    return new Error(`${url}: ${reasonOf(error)}`);
  }
  const problem = status === 503 ? "it answered 503" : reasonOf(error);
  return new Error(
    `${url} is not serving: ${problem}. If it is still loading its model, run this again when it is ready.`,
  );
}
