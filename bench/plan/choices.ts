import { InputError } from "../../proto/input/input-error.ts";
import { MAX_LANES } from "../../proto/worker/settings.ts";
import type { Design } from "../design.ts";
import { type Deployment, type Fleet, FleetSolver } from "./fleet.ts";
import type { Hardware } from "./hardware.ts";
import { pluginRefusalOf } from "./plugin-support.ts";
import { dedicatedFleet, fleetWithLanes, LANE_EFFICIENCY, laneCountOf } from "./tenant-fleets.ts";
import type { Traffic } from "./traffic/traffic.ts";

/** In order of preference, where a log cannot tell all of them apart. */
export const ISOLATED_SCOPES = ["user", "session", "tenant"] as const;
export type IsolatedScope = (typeof ISOLATED_SCOPES)[number];

export interface ChoiceFlags {
  readonly scope?: IsolatedScope;
  readonly markerTokens: number;
  readonly keptShare: number;
  readonly lanes?: boolean;
  readonly fleetGpus?: number;
}

export type ChoiceName =
  "shared" | "salt" | "marker" | "plugin" | "dedicated" | "lanes" | "pacedLanes";

/** Something that a team could deploy. */
export interface Choice extends Deployment {
  readonly name: ChoiceName;
}

/** Whom the plan is to isolate. Nothing if the traffic names no one. */
export function scopeOf(traffic: Traffic, { scope }: ChoiceFlags): IsolatedScope | undefined {
  const known = ISOLATED_SCOPES.filter((name) => designNamed(traffic, name));
  if (scope === undefined || known.includes(scope)) return scope ?? known[0];
  throw new InputError(`--scope ${scope}: the log does not tell ${scope}s apart`);
}

/** One shared cache, and then the ways to isolate, simplest first. */
export function choicesOf(traffic: Traffic, flags: ChoiceFlags, hardware: Hardware): Choice[] {
  const { markerTokens, keptShare } = flags;
  const scope = scopeOf(traffic, flags);
  const withPublic = designNamed(traffic, `${scope}+public`);
  const wanted: (Omit<Choice, "design"> & { design: Design | undefined })[] = [
    { name: "shared", design: designNamed(traffic, "shared") },
    { name: "salt", design: designNamed(traffic, `${scope}`) },
    { name: "marker", design: withPublic, markerTokens },
  ];
  if (!pluginRefusalOf(hardware)) wanted.push({ name: "plugin", design: withPublic, keptShare });
  if (traffic.tenants().length > 0)
    wanted.push({ name: "dedicated", design: designNamed(traffic, "tenant") });
  if (flags.lanes) {
    wanted.push({ name: "lanes", design: withLanes(traffic, withPublic) });
    // The gateway lets a lane's prompts in as if each were a miss.
    wanted.push({ name: "pacedLanes", design: designNamed(traffic, "none") });
  }
  return wanted.flatMap(({ design, ...rest }) => (design ? [{ ...rest, design }] : []));
}

export function fleetFor(choice: Choice, traffic: Traffic, hardware: Hardware): Fleet {
  if (choice.name === "dedicated") return dedicatedFleet(traffic, hardware, choice);
  if (choice.name === "lanes" || choice.name === "pacedLanes") {
    return fleetWithLanes(traffic, hardware, choice, LANE_EFFICIENCY[choice.name]);
  }
  return new FleetSolver(traffic, hardware, choice).smallest();
}

function withLanes(traffic: Traffic, design: Design | undefined): Design {
  const fallback = designNamed(traffic, "tenant");
  if (laneCountOf(traffic) > 0 && fallback) return design ?? fallback;
  throw new InputError(`--lanes needs from 2 to ${MAX_LANES} tenants, in --tenants or in the log`);
}

function designNamed({ designs }: Traffic, wanted: string): Design | undefined {
  return designs.find(({ name }) => name === wanted);
}
