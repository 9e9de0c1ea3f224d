import { dump } from "js-yaml";
import { escapeVariables } from "../../../proto/config/variables.ts";
import { type Address, formatAddress } from "../../../proto/input/address.ts";
import type { FoundModel, Survey } from "./survey.ts";

export const CONFIG_FILE = "kvfence.yaml";
export const KEYS_FILE = "keys.yaml";

/** Clients of these engines often send them, and they change only how the next token is drawn. */
const SAMPLING_FIELDS = {
  vllm: ["top_k", "min_p", "repetition_penalty"],
  sglang: ["top_k", "min_p", "repetition_penalty"],
  llamacpp: ["top_k", "min_p", "repeat_penalty"],
  openai: undefined,
};

const EXAMPLE_PROMPTS = { support: { file: "support.txt" } };

export interface ConfigParts {
  readonly survey: Survey;
  readonly apiKey: string | undefined;
  readonly listen: Address;
  readonly admin: { readonly listen: Address; readonly key: string };
  /** Entries for `publicPrompts`. They are written as comments. */
  readonly suggestedPrompts: Readonly<Record<string, object>>;
}

export function configText(parts: ConfigParts): string {
  const { survey, apiKey, listen, admin, suggestedPrompts } = parts;
  const models = survey.models.flatMap((model) => [
    [model.name, entryOf(model, survey, apiKey)],
    ...model.adapters.map((name) => [name, { engine: "lora", base: model.name }]),
  ]);
  const hasSuggestions = Object.keys(suggestedPrompts).length > 0;
  const publicPrompts = hasSuggestions ? suggestedPrompts : EXAMPLE_PROMPTS;
  return `# This file holds secrets. Before you commit it, replace each with a \${VARIABLE}.
# Every setting is in kvfence's docs/reference/configuration.md.

# Callers connect here. To let other machines in, change the host and add tls.
${yamlOf({ listen: formatAddress(listen) })}

# The status page, metrics, and commands such as usage and purge.
${yamlOf({ admin: { listen: formatAddress(admin.listen), key: admin.key } })}

# Callers ask for a model by its name here. Let nothing but the gateway reach the engine.
${yamlOf({ models: Object.fromEntries(models) })}

# Each key's user has a cache of its own. Add one with:
#   kvfence keys new --config ${CONFIG_FILE} --tenant NAME --user NAME
keysFile: ${KEYS_FILE}

# A public prompt is computed once for all, and its readers can recover its text.
# Read each file, and cut out what is private, before you take these lines out of comments.
${yamlOf({ publicPrompts }).replace(/^/gm, "# ")}
`;
}

export function keysText(entries: readonly object[]): string {
  return `# Only hashes are kept here. A running gateway takes up changes.\n${yamlOf(entries, 1)}\n`;
}

function entryOf({ aliases, task }: FoundModel, survey: Survey, apiKey?: string): object {
  const { engine, url, hasPlugin, hasCache } = survey;
  const generates = task === "generate";
  return {
    engine,
    urls: [url],
    apiKey,
    aliases: aliases.length > 0 ? aliases : undefined,
    task: generates ? undefined : task,
    // Otherwise an engine that came back without it could be served as a stock one.
    plugin: hasPlugin && generates ? "required" : undefined,
    cache: hasCache ? undefined : "none",
    allowFields: generates ? SAMPLING_FIELDS[engine] : undefined,
  };
}

/** Variables are expanded in values alone, so only those are escaped. */
function yamlOf(data: object, flowLevel = 3): string {
  const escaped = JSON.stringify(data, (_key, value) =>
    typeof value === "string" ? escapeVariables(value) : value,
  );
  return dump(JSON.parse(escaped), {
    flowLevel,
    lineWidth: -1,
    flowBracketPadding: flowLevel === 1,
  }).trimEnd();
}
