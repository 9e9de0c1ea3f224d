import type { Mistake } from "./mistake.ts";
import { isHttpModel, type LoraModel, type ModelEntry, type Task } from "./models.ts";
import type { ConfigFile } from "./schema.ts";

type Entries = Pick<ConfigFile, "models" | "adapters">;

/** Mistakes in how one model's entry refers to another, or takes its name. */
export function* checkModelLinks(config: Entries): Generator<Mistake> {
  const entries = { ...config.models, ...config.adapters };
  yield* checkAliases(entries);
  for (const [name, { base }] of Object.entries(config.adapters)) {
    const model = Object.hasOwn(config.models, base) ? config.models[base] : undefined;
    const takesAdapters = model?.engine === "vllm" || model?.engine === "sglang";
    if (takesAdapters && model.task === "generate") continue;
    const message = "expected the name of a model that generates text on vllm or sglang";
    yield { path: ["models", name, "base"], message };
  }
  for (const [name, entry] of Object.entries(entries)) {
    for (const [index, other] of entry.fallback.entries()) {
      const isOther = other !== name && Object.hasOwn(entries, other);
      const message = isOther
        ? fallbackProblem(servingOf(name, config), servingOf(other, config))
        : "expected the name of another model";
      if (message) yield { path: ["models", name, "fallback", index], message };
    }
  }
}

/** What a fallback must keep. */
interface Serving {
  readonly role: string | undefined;
  readonly task: Task;
  readonly upstreamModel: string;
  readonly isProbed: boolean;
}

function servingOf(name: string, { models, adapters }: Entries): Serving {
  const entry = models[adapters[name]?.base ?? name];
  const stock = entry && isHttpModel(entry) ? entry : undefined;
  return {
    role: entry?.role,
    task: stock?.task ?? "generate",
    upstreamModel: stock?.upstreamModel ?? name,
    isProbed: stock?.verify ?? true,
  };
}

function fallbackProblem(from: Serving, to: Serving): string | undefined {
  if (from.role !== to.role)
    return "a fallback needs the same role, or it would lift that role's rules";
  if (from.task !== to.task) return "a fallback needs the same task";
  if (from.task === "embeddings" && from.upstreamModel !== to.upstreamModel) {
    return "a fallback for embeddings needs the same upstreamModel, or its vectors would not compare";
  }
  return from.isProbed && !to.isProbed
    ? "a model that is probed cannot fall back to one with verify: false"
    : undefined;
}

function* checkAliases(entries: Record<string, ModelEntry | LoraModel>): Generator<Mistake> {
  const holders = new Map(Object.keys(entries).map((name) => [name, name]));
  for (const [name, { aliases }] of Object.entries(entries)) {
    for (const [index, alias] of aliases.entries()) {
      const holder = holders.get(alias);
      if (holder !== undefined) {
        const message = `this already names the model ${holder}`;
        yield { path: ["models", name, "aliases", index], message };
      }
      holders.set(alias, name);
    }
  }
}
