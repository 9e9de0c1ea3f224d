import { GatewayError } from "../core/errors.ts";
import type { Caller } from "../identity/caller.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import { ownUsage } from "../usage/own-usage.ts";
import type { Deployment } from "./deployment.ts";

const CALLER_RATE = { rule: "usage_reads", perMinute: 60, capacity: 60 } as const;
/** A proxy's users have no fixed number, and each reading delays those that all tenants' budgets need. */
const TENANT_RATE = { rule: "tenant_usage_reads", perMinute: 300, capacity: 100 } as const;

/** `GET /v1/usage`. It has a rate of its own, so that it still answers a caller who has used up the others. */
export function usageRoute(deployment: Deployment): Endpoint<Caller> {
  const { accounting, resources, decisions } = deployment;
  const answer = async ({ caller, reply }: Exchange): Promise<void> => {
    if (accounting === undefined) {
      throw new GatewayError(
        "not_found",
        "This gateway does not count usage. It needs admin.listen, a state server or a budget.",
      );
    }
    const quotas = [
      { ...CALLER_RATE, bucket: `${CALLER_RATE.rule}:${caller.keyId}` },
      { ...TENANT_RATE, bucket: `${TENANT_RATE.rule}:${caller.identity.tenant}` },
    ];
    await resources.rates.take(quotas, 1);
    reply.send(200, JSON.stringify(await ownUsage(caller, deployment.keyring.roster, accounting)));
  };
  return {
    method: "GET",
    path: "/v1/usage",
    authenticate: (headers) => deployment.keyring.authenticate(headers),
    answer,
    record: (record) => decisions.request(record),
  };
}
