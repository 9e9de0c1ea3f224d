import { z } from "zod";
import { confineSchema } from "../../proto/config/confine.ts";
import { name } from "../../proto/config/fields.ts";
import {
  assignsLabels,
  END_USER_RULES,
  type Policy,
  PREFIX_RULES,
  type ReaderRules,
  SCOPES,
} from "../../proto/config/policies.ts";
import type { Rate } from "../../proto/config/rates.ts";
import { essenceOf } from "../core/schema-walk.ts";
import type { Caller, EffectivePolicy, ToolPolicy } from "./caller.ts";

/** What a token can say about itself. A restriction that we do not know is refused, not ignored. */
export const grantSchema = z.strictObject({
  models: z.array(z.string()).optional(),
  maxOutputTokens: z.int().min(1).optional(),
  tools: z.array(z.string()).optional(),
  confine: z.record(name, confineSchema).optional(),
});

export type Grant = z.output<typeof grantSchema>;

/** What the named policies and the grant all allow. */
export function permissionsOf(
  policyNames: readonly string[],
  policies: Readonly<Record<string, Policy>>,
  grant?: Grant,
): Pick<Caller, "policy" | "policyNames" | "tools"> {
  const named = policyNames.map((name) => {
    const policy = policies[name];
    if (policy === undefined) throw new Error("a checked config names only its own policies");
    return policy;
  });
  const common = (named as EffectivePolicy[]).reduce(intersect);
  const onTools = named
    .map((policy) => ({ ...policy, assignsLabels: assignsLabels(policy) }))
    .filter((policy) => limitsTools(policy) || policy.rejections);
  const { tools: granted, confine: confined } = grant ?? {};
  const hasRules = onTools.length > 0 || granted || confined;
  return {
    policy: grant ? narrowByGrant(common, grant) : common,
    policyNames,
    tools: hasRules ? { policies: onTools, granted, confined } : undefined,
  };
}

function limitsTools({ tools, canaries, unofferedTools, assignsLabels }: ToolPolicy): boolean {
  return !!tools || !!canaries || unofferedTools === "reject" || assignsLabels;
}

function intersect(user: EffectivePolicy, service: EffectivePolicy): EffectivePolicy {
  const isUsersScopeNarrower = SCOPES.indexOf(user.scope) > SCOPES.indexOf(service.scope);
  return {
    scope: isUsersScopeNarrower ? user.scope : service.scope,
    models: inBoth(user.models, service.models),
    ignoreFields: inBoth(user.ignoreFields ?? [], service.ignoreFields ?? []),
    maxOutputTokens: smaller(user.maxOutputTokens, service.maxOutputTokens),
    endUsers:
      END_USER_RULES.findLast((rule) => rule === user.endUsers || rule === service.endUsers) ??
      "require",
    prefixes:
      PREFIX_RULES.findLast((rule) => rule === user.prefixes || rule === service.prefixes) ?? "off",
    // Either schedule hides a hit, and two cannot be kept at once.
    padding: user.padding ?? service.padding,
    obfuscation: stricterObfuscation(user.obfuscation, service.obfuscation),
    requireLabels: user.requireLabels || service.requireLabels,
    flowMode: user.flowMode === service.flowMode ? user.flowMode : "enforce",
    // It is the service's runtime that has to cope with a refusal.
    onReject: service.onReject ?? user.onReject,
    rejectRetries: (service.onReject ? service : user).rejectRetries,
    rate: slowerRate(user.rate, service.rate),
    priority: user.priority === "batch" ? "batch" : service.priority,
    reader: stricterReader(user.reader, service.reader),
  };
}

function narrowByGrant(policy: EffectivePolicy, grant: Grant): EffectivePolicy {
  return {
    ...policy,
    models: inBoth(policy.models, grant.models),
    maxOutputTokens: smaller(policy.maxOutputTokens, grant.maxOutputTokens),
  };
}

/** Unset lies between the two: a request may turn it off, but need not ask for it. */
function stricterObfuscation(left?: boolean, right?: boolean): boolean | undefined {
  return left === false ? right : left || right || undefined;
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
    endorsed: inBoth(left.endorsed, right.endorsed, (entry) => JSON.stringify(entry)),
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
