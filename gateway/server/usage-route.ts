import { GatewayError } from "../core/errors.ts";
import type { Caller } from "../identity/caller.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import { ownUsage } from "../usage/own-usage.ts";
import type { Deployment } from "./deployment.ts";

const READS_PER_MINUTE = 60;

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
    const [rule, perMinute] = ["usage_reads", READS_PER_MINUTE] as const;
    const quota = { rule, bucket: `${rule}:${caller.keyId}`, perMinute, capacity: perMinute };
    await resources.rates.take([quota], 1);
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
