import type { Rig } from "../overhead/rig.ts";

export const SCENARIO_NAMES = [
  "streams",
  "domains",
  "prompts",
  "prefixes",
  "registrations",
  "keys",
  "soak",
  "neighbour",
  "lockout",
  "overload",
  "failures",
  "fleet",
  "priority",
] as const;

export interface ScenarioFlags {
  readonly streams: number;
  readonly domains: number;
  readonly prompts: number;
  readonly prefixes: number;
  readonly keys: number;
  readonly requests: number;
  readonly rounds: number;
  readonly seconds: number;
  readonly minutes: number;
  readonly trick?: string;
  readonly gateways?: number;
  readonly window: number;
  readonly seed: number;
  readonly picker?: string;
  readonly vllm?: string;
  readonly upstreamModel?: string;
}

export interface Finding {
  readonly figures: object;
  readonly summary: string;
  /** Some request ended in a way that the scenario does not provoke, so distrust its figures. */
  readonly hasFailures: boolean;
}

export type Scenario = (rig: Rig, flags: ScenarioFlags) => Promise<Finding>;
