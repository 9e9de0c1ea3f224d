import type { Fortunes } from "../../../fleet/health/outcomes.ts";
import { type PrefixFigures, prefixFiguresOf } from "../../../fleet/prefixes/figures.ts";
import type { RequestFailure } from "../../../telemetry/failure-runs.ts";
import type { PromptFigures } from "../../../telemetry/prompt-metrics.ts";
import type { Deployment } from "../../deployment.ts";
import { settingTroubles, storeTroubles } from "./gateway-troubles.ts";
import { labelOf, replicaTroubles } from "./replica-troubles.ts";
import type { Trouble } from "./trouble.ts";

/** The part of the status page that each of a gateway's threads knows only for itself. */
export interface ThreadFacts {
  readonly prompts: readonly PromptFigures[];
  readonly prefixes: readonly PrefixFigures[];
  readonly troubles: readonly Trouble[];
  /** By each replica's label. */
  readonly fortunes: readonly (readonly [string, Fortunes])[];
  /** By model. */
  readonly failureRuns: readonly (readonly [string, Fortunes<RequestFailure>])[];
}

export function troublesIn(deployment: Deployment): Trouble[] {
  return [
    ...replicaTroubles(deployment),
    ...storeTroubles(deployment),
    ...settingTroubles(deployment),
  ];
}

export async function threadFactsOf(deployment: Deployment): Promise<ThreadFacts> {
  const { fleet, metrics, config } = deployment;
  return {
    prompts: await metrics.prompts.figuresOf(config.publicPrompts.map(({ name }) => name)),
    prefixes: prefixFiguresOf(fleet.prefixes),
    troubles: troublesIn(deployment),
    failureRuns: metrics.failureRuns.read(),
    fortunes: [...fleet.models].flatMap(([model, { members }]) =>
      members.loads.map(
        ({ replica, outcomes }) => [labelOf(model, replica), outcomes.read()] as const,
      ),
    ),
  };
}

export function joined(own: ThreadFacts, other: ThreadFacts): ThreadFacts {
  const keyOf = ({ model, tenant }: PrefixFigures): string => JSON.stringify([model, tenant]);
  const warmupTokens = new Map(other.prefixes.map((each) => [keyOf(each), each.warmupTokens]));
  const prompts = new Map(other.prompts.map((each) => [each.name, each]));
  const titles = new Set(own.troubles.map(({ title }) => title));
  return {
    prompts: own.prompts.map((each) => sumOf(each, prompts.get(each.name))),
    prefixes: own.prefixes.map((each) => ({
      ...each,
      warmupTokens: each.warmupTokens + (warmupTokens.get(keyOf(each)) ?? 0),
    })),
    troubles: [...own.troubles, ...other.troubles.filter(({ title }) => !titles.has(title))],
    fortunes: [...own.fortunes, ...other.fortunes],
    failureRuns: [...own.failureRuns, ...other.failureRuns],
  };
}

function sumOf(left: PromptFigures, right: PromptFigures | undefined): PromptFigures {
  if (right === undefined) return left;
  const nearMisses = new Map(left.nearMisses);
  for (const [reason, count] of right.nearMisses) {
    nearMisses.set(reason, count + (nearMisses.get(reason) ?? 0));
  }
  return {
    name: left.name,
    requests: left.requests + right.requests,
    sharedRequests: left.sharedRequests + right.sharedRequests,
    promptTokens: left.promptTokens + right.promptTokens,
    cachedTokens: left.cachedTokens + right.cachedTokens,
    nearMisses,
  };
}
