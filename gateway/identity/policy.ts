import { z } from "zod";
import { type Policy, type ReaderRules, SCOPES } from "../../proto/config/policies.ts";
import type { Rate } from "../../proto/config/rates.ts";
import { essenceOf } from "../reader/schema-walk.ts";

/** What a token can say about itself. A restriction that we do not know is refused, not ignored. */
export const grantSchema = z.strictObject({
  models: z.array(z.string()).optional(),
  maxOutputTokens: z.int().min(1).optional(),
});

export type Grant = z.output<typeof grantSchema>;

/** The policy that allows only what both allow. */
export function intersect(user: Policy, service: Policy): Policy {
  const isUsersScopeNarrower = SCOPES.indexOf(user.scope) > SCOPES.indexOf(service.scope);
  return {
    scope: isUsersScopeNarrower ? user.scope : service.scope,
    models: inBoth(user.models, service.models),
    maxOutputTokens: Math.min(user.maxOutputTokens, service.maxOutputTokens),
    // Either schedule hides a hit, and two cannot be kept at once.
    padding: user.padding ?? service.padding,
    rate: slowerRate(user.rate, service.rate),
    reader: stricterReader(user.reader, service.reader),
  };
}

export function narrowByGrant(policy: Policy, grant: Grant): Policy {
  return {
    ...policy,
    models: inBoth(policy.models, grant.models),
    maxOutputTokens: Math.min(policy.maxOutputTokens, grant.maxOutputTokens ?? Infinity),
  };
}

function slowerRate(left: Rate | undefined, right: Rate | undefined): Rate | undefined {
  if (left === undefined || right === undefined) return left ?? right;
  return {
    requestsPerMinute: smaller(left.requestsPerMinute, right.requestsPerMinute),
    tokensPerMinute: smaller(left.tokensPerMinute, right.tokensPerMinute),
    burstSeconds: Math.min(left.burstSeconds, right.burstSeconds),
  };
}

function stricterReader(left: ReaderRules, right: ReaderRules): ReaderRules {
  return {
    schemas: inBoth(left.schemas, right.schemas, essenceOf),
    maxStringLength: smaller(left.maxStringLength, right.maxStringLength),
    maxOutputBytes: Math.min(left.maxOutputBytes, right.maxOutputBytes),
    retries: Math.min(left.retries, right.retries),
  };
}

/** An absent list allows everything. */
function inBoth<Item>(
  left: Item[] | undefined,
  right: Item[] | undefined,
  keyOf: (item: Item) => unknown = (item) => item,
): Item[] | undefined {
  if (left === undefined || right === undefined) return left ?? right;
  const allowed = new Set(right.map(keyOf));
  return left.filter((item) => allowed.has(keyOf(item)));
}

/** An absent bound is no bound. */
function smaller(left: number | undefined, right: number | undefined): number | undefined {
  return left === undefined || right === undefined ? (left ?? right) : Math.min(left, right);
}
