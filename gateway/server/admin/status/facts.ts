import type { Budget } from "../../../../proto/config/usage.ts";
import { CALENDAR } from "../../../core/calendar.ts";
import { GatewayError } from "../../../core/errors.ts";
import { type Promises, withOperatorPrefixes } from "../../../engines/assessment.ts";
import type { Replica } from "../../../engines/replica.ts";
import type { PrefixKeeper } from "../../../fleet/prefixes/prefix-keeper.ts";
import type { Accounting } from "../../../usage/accounting.ts";
import { allowancesIn, usedShareOf } from "../../../usage/allowances.ts";
import { NO_COUNTS } from "../../../usage/counts.ts";
import { periodAt, type Span, totalsAt } from "../../../usage/periods.ts";
import { readPeriod, reportUsage, type UsageRow } from "../../../usage/report.ts";
import type { Deployment } from "../../deployment.ts";
import { callerTroubles } from "./caller-troubles.ts";
import { toolServerTroubles } from "./gateway-troubles.ts";
import { labelOf, requestTroubleOf } from "./replica-troubles.ts";
import { joined, type ThreadFacts, threadFactsOf } from "./thread-facts.ts";
import type { Trouble } from "./trouble.ts";
import { type UncachedTenant, uncachedTenants } from "./uncached-tenants.ts";

export interface ReplicaFacts {
  readonly model: string;
  readonly replica: Replica;
  readonly promises: Promises | undefined;
  /** What its requests show, unless its own checks have already said more. */
  readonly requestTrouble: Trouble | undefined;
}

export interface BudgetFacts extends Pick<Budget, "tenant" | "key" | "user"> {
  readonly span: Span;
  readonly usedShare: number;
}

export interface UsageFacts {
  readonly month: string;
  readonly tenants: readonly UsageRow[];
  readonly budgets: readonly BudgetFacts[];
  readonly uncached: readonly UncachedTenant[];
}

/** What the status page shows. Gathering it sends nothing to a replica. */
export interface StatusFacts extends ThreadFacts {
  readonly replicas: readonly ReplicaFacts[];
  /** Or why there is none. */
  readonly usage: UsageFacts | string;
}

export async function gatherFacts(
  deployment: Deployment,
  others: readonly ThreadFacts[],
): Promise<StatusFacts> {
  const { fleet } = deployment;
  const [usage, outages] = await Promise.all([
    usageOrReason(deployment),
    toolServerTroubles(deployment),
  ]);
  const facts = others.reduce(joined, await threadFactsOf(deployment));
  const replicas = [...fleet.models].flatMap(([model, { members }]) =>
    members.replicas.map((replica) => {
      const label = labelOf(model, replica);
      const fortunes = facts.fortunes.flatMap(([name, each]) => (name === label ? [each] : []));
      const requestTrouble = replica.liveness?.isLost
        ? undefined
        : requestTroubleOf(label, fortunes);
      return { model, replica, promises: promisesOf(replica, fleet.prefixes), requestTrouble };
    }),
  );
  const failing = replicas.flatMap(({ requestTrouble }) => requestTrouble ?? []);
  const troubles = [...failing, ...facts.troubles, ...outages, ...callerTroubles(facts)];
  return { ...facts, replicas, usage, troubles };
}

async function usageOrReason(deployment: Deployment): Promise<UsageFacts | string> {
  const { accounting, state } = deployment;
  if (accounting === undefined) return "Usage is not counted.";
  // Waiting for the store would hold up the very page that says that it is away.
  if (state.isFailing) return "Usage cannot be read while the state store is away.";
  return usageFacts(accounting, deployment).catch((error) =>
    error instanceof GatewayError ? error.message : Promise.reject(error),
  );
}

function promisesOf(replica: Replica, keeper: PrefixKeeper): Promises | undefined {
  const promises = replica.standing.promises();
  const kept = keeper.replicas.find((each) => each.kept.site.load.replica === replica)?.kept;
  const operators = [...(kept?.all ?? [])].filter(({ prefix }) => !prefix.registrant);
  if (promises === undefined || kept === undefined || operators.length === 0) return promises;
  const areAllWarm = operators.every(({ sharedTokens }) => sharedTokens !== undefined);
  return withOperatorPrefixes(promises, kept.isCurrent && areAllWarm);
}

async function usageFacts({ ledger }: Accounting, deployment: Deployment): Promise<UsageFacts> {
  const nowMs = CALENDAR.nowMs();
  const month = periodAt(nowMs, "month");
  const { rows } = await reportUsage(ledger, { by: ["tenant"], period: month });
  const totals = {
    month: await readPeriod(ledger, month),
    day: await readPeriod(ledger, totalsAt(nowMs, "day")),
  };
  return {
    month,
    tenants: rows.toSorted(
      (left, right) => right.cost - left.cost || right.promptTokens - left.promptTokens,
    ),
    uncached: await uncachedTenants(ledger, deployment),
    budgets: deployment.config.usage.budgets
      .filter(({ eachUser }) => !eachUser)
      .flatMap((budget) =>
        allowancesIn(budget).map((allowance) => {
          const { span, id } = allowance;
          const usedShare = usedShareOf(allowance, totals[span].get(id) ?? NO_COUNTS);
          return { ...budget, span, usedShare };
        }),
      ),
  };
}
