import { InputError } from "../../proto/input/input-error.ts";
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
  "stalls",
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
  readonly offenderNice: number;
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

/** The cases that `--trick` picks. */
export function namedBy<Case extends { readonly name: string }>(
  words: string | undefined,
  cases: readonly Case[],
): Case[] {
  const wanted = cases.filter(({ name }) => name.includes(words ?? ""));
  if (wanted.length > 0) return wanted;
  throw new InputError(`--trick must be part of: ${cases.map(({ name }) => name).join("; ")}`);
}
