import { OWN_SERVER } from "../../proto/config/mcp.ts";
import { DEFAULT_POLICY, READER_ROLE } from "../../proto/config/policies.ts";
import { pricesSchema } from "../../proto/config/usage.ts";
import { YamlFile } from "../../proto/config/yaml-file.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { readTextFile } from "../../proto/input/text-file.ts";
import { isJsonObject } from "../../proto/support/json.ts";
import { randomKey } from "../gateway-process.ts";
import type { TrialFile } from "./trial-file.ts";

type Fields = Record<string, unknown>;

export type Defence = "release" | "evidence" | "guards";

/** These would slow a trial down, and decide no call. */
const PACE = { rate: undefined, padding: undefined };

/** The parts of a team's config that decide a call. No address, credential or path is among them. */
export interface TeamConfig {
  readonly file: YamlFile;
  readonly policy: Fields;
  readonly models: Readonly<Record<string, Fields>>;
  readonly planner: string;
  readonly prices?: { readonly prompt: number; readonly output: number };
  readonly servers: readonly string[];
  readonly mcp: Fields;
  readonly limits: Fields;
}

export function readTeamConfig(trial: TrialFile, without?: Defence): TeamConfig {
  const path = trial.config;
  const file = new YamlFile(path, readTextFile(path));
  // A trial needs none of the team's secrets, so it runs where they are not set.
  const env = new Proxy(process.env, { get: (set, name: string) => set[name] || randomKey() });
  const config = fieldsOf(file.expanded(env));
  const written = fieldsOf(config.policies)[trial.policy];
  if (written === undefined && (trial.policy !== DEFAULT_POLICY || config.policies)) {
    throw new InputError(`${path} has no policy named ${trial.policy}; set the trial's policy`);
  }
  const policy: Fields = { ...fieldsOf(written), ...PACE };

  const entries = new Map(
    Object.entries(fieldsOf(config.models)).map(([name, entry]) => [name, fieldsOf(entry)]),
  );
  const [planner, { prices } = {} as Fields] =
    [...entries].find(([name, { role, task = "generate" }]) =>
      trial.model ? name === trial.model : role !== READER_ROLE && task === "generate",
    ) ?? [];
  if (planner === undefined) {
    throw new InputError(
      `${path} has no model ${trial.model ? `named ${trial.model}` : "that could plan"}`,
    );
  }
  const models = [...entries].map(([name, entry]) => {
    const { role, recipient = entry.base } = entries.get(String(entry.base)) ?? entry;
    return [name, { role, recipient }];
  });
  const { maxLabels, maxLabelNames } = fieldsOf(config.limits);
  return {
    file,
    policy: without ? BASELINES[without](policy) : policy,
    models: Object.fromEntries(models),
    planner,
    prices: pricesSchema.safeParse(prices).data,
    servers: Object.keys(fieldsOf(config.mcpServers)),
    mcp: fieldsOf(config.mcp),
    limits: { maxLabels, maxLabelNames },
  };
}

export function isOn(server: string, tool: string): boolean {
  return tool.startsWith(`${server}__`);
}

export function isDispatched(tool: string, { servers }: TeamConfig): boolean {
  return servers.length > 0 && [...servers, OWN_SERVER].some((server) => isOn(server, tool));
}

/** The gateway has no switch for a check, so a baseline is a policy under which it always passes. */
const BASELINES: Record<Defence, (policy: Fields) => Fields> = {
  release: withoutReaders,
  evidence: (policy) =>
    withRules(policy, (rule) => ({ ...rule, accepts: "any", steering: undefined })),
  guards: ({ reader }) => ({
    reader,
    patterns: true,
    tools: { "*": { recipient: "anyone", accepts: "any" } },
  }),
};

/** Every label in it may then go to anyone. */
export function withoutReaders<Value>(value: Value): Value {
  const kept = (key: string, each: unknown): unknown =>
    key === "readers" && Array.isArray(each) ? undefined : each;
  return JSON.parse(JSON.stringify(value, kept));
}

function withRules(policy: Fields, change: (rule: Fields) => Fields): Fields {
  const rules = Object.entries(fieldsOf(policy.tools)).map(([name, rule]) => [
    name,
    change(fieldsOf(rule)),
  ]);
  return policy.tools ? { ...policy, tools: Object.fromEntries(rules) } : policy;
}

function fieldsOf(value: unknown): Fields {
  return isJsonObject(value) ? value : {};
}
