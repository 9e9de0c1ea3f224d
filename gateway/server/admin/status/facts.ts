import type { MonthlyBudget } from "../../../../proto/config/usage.ts";
import { GatewayError } from "../../../core/errors.ts";
import type { Replica } from "../../../engines/replica.ts";
import type { PromptFigures } from "../../../telemetry/prompt-metrics.ts";
import type { Accounting } from "../../../usage/accounting.ts";
import { NO_COUNTS } from "../../../usage/counts.ts";
import { usedShareOf } from "../../../usage/monthly-budgets.ts";
import { periodAt } from "../../../usage/periods.ts";
import { readPeriod, reportUsage, type UsageRow } from "../../../usage/report.ts";
import { monthRowOf } from "../../../usage/usage-store.ts";
import type { Deployment } from "../../deployment.ts";

export interface ReplicaFacts {
  readonly model: string;
  readonly replica: Replica;
}

export interface UsageFacts {
  readonly month: string;
  readonly tenants: readonly UsageRow[];
  readonly budgets: readonly (MonthlyBudget & { readonly usedShare: number })[];
}

/** What the status page shows. Gathering it sends nothing to a replica. */
export interface StatusFacts {
  readonly replicas: readonly ReplicaFacts[];
  readonly prompts: readonly PromptFigures[];
  /** Or why there is none. */
  readonly usage: UsageFacts | string;
}

export async function gatherFacts({
  fleet,
  metrics,
  accounting,
  config,
}: Deployment): Promise<StatusFacts> {
  const replicas = [...fleet.models].flatMap(([model, { members }]) =>
    members.replicas.map((replica) => ({ model, replica })),
  );
  const prompts = await metrics.prompts.figuresOf(config.publicPrompts.map(({ name }) => name));
  if (accounting === undefined) return { replicas, prompts, usage: "Usage is not counted." };
  const usage = await usageFacts(accounting, config.usage.budgets).catch((error) =>
    error instanceof GatewayError ? error.message : Promise.reject(error),
  );
  return { replicas, prompts, usage };
}

async function usageFacts(
  { ledger }: Accounting,
  budgets: readonly MonthlyBudget[],
): Promise<UsageFacts> {
  const month = periodAt(Date.now(), "month");
  const { rows } = await reportUsage(ledger, { by: ["tenant"], period: month });
  const spent = await readPeriod(ledger, month);
  return {
    month,
    tenants: rows.toSorted(
      (left, right) => right.cost - left.cost || right.promptTokens - left.promptTokens,
    ),
    budgets: budgets.map((budget) => ({
      ...budget,
      usedShare: usedShareOf(budget, spent.get(monthRowOf(budget.tenant, budget.key)) ?? NO_COUNTS),
    })),
  };
}
