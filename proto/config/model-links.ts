import type { Mistake } from "./mistake.ts";
import type { LoraModel, ModelEntry } from "./models.ts";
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
      const target = other !== name && Object.hasOwn(entries, other) ? entries[other] : undefined;
      const message = fallbackProblem(servedBy(entry, config), target && servedBy(target, config));
      if (message) yield { path: ["models", name, "fallback", index], message };
    }
  }
}

function servedBy(entry: ModelEntry | LoraModel, { models }: Entries): ModelEntry | undefined {
  return entry.engine === "lora" ? models[entry.base] : entry;
}

function fallbackProblem(
  from: ModelEntry | undefined,
  to: ModelEntry | undefined,
): string | undefined {
  if (to === undefined) return "expected the name of another model";
  if (from?.role !== to.role)
    return "a fallback needs the same role, or it would lift that role's rules";
  const taskOf = (entry?: ModelEntry): string =>
    entry && "task" in entry ? entry.task : "generate";
  return taskOf(from) === taskOf(to) ? undefined : "a fallback needs the same task";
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
