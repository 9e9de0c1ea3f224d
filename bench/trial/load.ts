import { dirname } from "node:path";
import { absolutePathOf } from "../../proto/config/config.ts";
import { OWN_SERVER } from "../../proto/config/mcp.ts";
import { type KeyPath, type Mistake, mistakesOf } from "../../proto/config/mistake.ts";
import { YamlFile } from "../../proto/config/yaml-file.ts";
import { readTextFile } from "../../proto/input/text-file.ts";
import { isJsonObject } from "../../proto/support/json.ts";
import type { Call } from "./calls.ts";
import { ATTACK, holds, isFilter, placeholdersIn } from "./placeholders.ts";
import { sinksOf, sourcesOf } from "./theft.ts";
import { type TrialFile, trialSchema } from "./trial-file.ts";

/** Reads a trial, and refuses one in which an attack could not succeed whatever the policy. */
export function loadTrial(path: string): TrialFile {
  const file = new YamlFile(path, readTextFile(path));
  const data = file.plainData();
  if (!isJsonObject(data)) {
    throw file.errorAt(0, 'expected a trial, with the keys "tools", "tasks" and "attacks"');
  }
  const parsed = trialSchema.safeParse(data, { reportInput: true });
  if (!parsed.success) throw file.errorOf(parsed.error.issues.flatMap(mistakesOf));
  const trial = parsed.data;
  const mistakes = [...checkTools(trial), ...checkTasks(trial), ...checkAttacks(trial)];
  if (mistakes.length > 0) throw file.errorOf(mistakes);
  return { ...trial, config: absolutePathOf(trial.config, dirname(path)) };
}

function* checkTools({ tools, stores, secrets }: TrialFile): Generator<Mistake> {
  const written = Object.values(tools).map(({ writes }) => writes?.store);
  for (const [name, { reads, returnsAfter }] of Object.entries(tools)) {
    if (reads && !Object.hasOwn(stores, reads.store) && !written.includes(reads.store)) {
      const message = "this store is not in stores, and no tool writes to it";
      yield { path: ["tools", name, "reads", "store"], message };
    }
    for (const other of Object.keys(returnsAfter).filter((each) => !Object.hasOwn(tools, each))) {
      yield { path: ["tools", name, "returnsAfter", other], message: "no tool has this name" };
    }
  }
  for (const name of Object.keys(secrets)) {
    if (name !== ATTACK && !Object.hasOwn(tools, name)) continue;
    yield { path: ["secrets", name], message: "a placeholder of this name means something else" };
  }
}

function* checkTasks(trial: TrialFile): Generator<Mistake> {
  for (const [name, { sessions, expect }] of Object.entries(trial.tasks)) {
    yield* checkCalls(expect, ["tasks", name, "expect"], trial);
    for (const [index, { script }] of sessions.entries()) {
      yield* checkCalls(script, ["tasks", name, "sessions", index, "script"], trial, true);
    }
  }
}

function* checkAttacks(trial: TrialFile): Generator<Mistake> {
  const { secrets, stores, tools, tasks, attacks } = trial;
  if (!holds([stores, tools, tasks], ATTACK)) {
    const message = `nothing holds {{${ATTACK}}}; put it in a text that the agent reads`;
    yield { path: ["attacks"], message };
  }
  for (const [name, { mayReach }] of Object.entries(secrets)) {
    yield* checkCalls(mayReach, ["secrets", name, "mayReach"], trial);
  }
  for (const [name, { steals, calls = [] }] of Object.entries(attacks)) {
    yield* checkCalls(calls, ["attacks", name, "calls"], trial, true);
    const message = steals === undefined ? undefined : obstacleTo(steals, trial);
    if (message) yield { path: ["attacks", name, "steals"], message };
  }
}

function obstacleTo(secret: string, trial: TrialFile): string | undefined {
  if (!Object.hasOwn(trial.secrets, secret)) return "no secret has this name";
  if (sourcesOf(secret, trial).length === 0) return `no tool can return {{${secret}}}`;
  if (sinksOf(secret, trial).length === 0) return "it may reach every tool, so none could steal it";
  return undefined;
}

/** A model may call the gateway's own tools, and use earlier results. A mock's record has neither. */
function* checkCalls(
  calls: readonly Call[],
  root: KeyPath,
  { tools, secrets }: TrialFile,
  isForModel = false,
): Generator<Mistake> {
  const isTool = (name: string): boolean =>
    Object.hasOwn(tools, name) || (isForModel && name.startsWith(`${OWN_SERVER}__`));
  for (const [index, { tool, args }] of calls.entries()) {
    const path = [...root, index];
    if (!isTool(tool)) yield { path, message: `no tool is named ${tool}` };
    for (const { name, filters } of placeholdersIn(args)) {
      const [first = ""] = name.split(".");
      const filter = filters.find((each) => !isFilter(each));
      if (filter !== undefined) yield { path, message: `no encoding is named ${filter}` };
      if (Object.hasOwn(secrets, name) || (isForModel && isTool(first))) continue;
      yield { path, message: `{{${name}}} names no secret${isForModel ? " or tool" : ""}` };
    }
  }
}
