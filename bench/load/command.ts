import { Rig } from "../overhead/rig.ts";
import { makeOutputFolder, type OutputFlags, publish, thisMachine } from "../report/output.ts";
import { failures } from "./failures.ts";
import { fleet } from "./fleet/fleet.ts";
import { domains, prompts } from "./growth.ts";
import { keys } from "./keys.ts";
import { lockout } from "./lockout/lockout.ts";
import { neighbour } from "./neighbour.ts";
import { overload } from "./overload.ts";
import { prefixes, registrations } from "./prefixes.ts";
import { priority } from "./priority.ts";
import type { SCENARIO_NAMES, Scenario, ScenarioFlags } from "./scenario.ts";
import { soak } from "./soak.ts";
import { stalls } from "./stalls/stalls.ts";
import { streams } from "./streams.ts";

type ScenarioName = (typeof SCENARIO_NAMES)[number];

const SCENARIOS: Record<ScenarioName, Scenario> = {
  streams,
  domains,
  prompts,
  prefixes,
  registrations,
  keys,
  soak,
  neighbour,
  lockout,
  stalls,
  overload,
  failures,
  fleet,
  priority,
};

/** `kvfence bench load`. Each scenario has processes of its own, so none inherits another's heap. */
export async function runLoadBench(
  names: readonly ScenarioName[],
  flags: ScenarioFlags & OutputFlags,
): Promise<void> {
  if (flags.out !== undefined) makeOutputFolder(flags.out);

  const scenarios: Record<string, object> = {};
  const summaries: string[] = [];
  for (const name of new Set(names)) {
    console.error(`Running ${name}`);
    const { figures, summary, hasFailures } = await Rig.run((rig) => SCENARIOS[name](rig, flags));
    scenarios[name] = { ...figures, hasFailures };
    summaries.push(summary);
    if (hasFailures) {
      console.error(`kvfence: some requests of ${name} failed in a way that they should not`);
      process.exitCode = 1;
    }
  }
  const { json, out, ...settings } = flags;
  const result = { machine: thisMachine(), settings, scenarios };
  publish("load", result, summaries.join("\n\n"), { json, out });
}
