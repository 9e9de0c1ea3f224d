import type { Config } from "../../proto/config/config.ts";
import { isTokenTenant } from "../../proto/config/cross-checks.ts";
import { tenantsOf } from "../../proto/config/issuers.ts";
import { TINY_NOTICE, TINY_SOURCE } from "../../proto/worker/settings.ts";
import { rosterOf } from "../identity/roster.ts";

const MIN_STRONG_KEY_LENGTH = 16;

/** Settings that are allowed, but that an operator should know the price of. */
export function* configWarnings(config: Config): Generator<string> {
  const { keys, issuers, policies, models, publicPrompts } = config;
  const roster = rosterOf(config);
  for (const [name, { scope, padding, requireLabels, tools }] of Object.entries(policies)) {
    const holders = keys.filter(({ policy }) => policy === name);
    if (requireLabels && tools === undefined) {
      yield `the policy ${name} requires labels but lists no tools, so no call is checked against them`;
    }
    const isUsed = roster.some(({ policyNames }) => policyNames.includes(name));
    if (scope === "shared" && padding === undefined && isUsed) {
      yield `the policy ${name} has scope shared: its callers can time each other's prompts`;
    }
    if ((scope === "user" || scope === "session") && holders.some(({ user }) => !user)) {
      yield `the policy ${name} has scope ${scope}, so its keys that name no user get no private reuse`;
    }
  }
  if (keys.some(({ key }) => key !== undefined && key.length < MIN_STRONG_KEY_LENGTH)) {
    yield "some keys are short enough to guess; `kvfence keys new` makes strong ones";
  }
  for (const [name, issuer] of Object.entries(issuers)) {
    if (tenantsOf(issuer) === undefined && keys.length + Object.keys(issuers).length > 1) {
      yield `the issuer ${name} may name any tenant, and so use its replicas and prompts; set tenants`;
    }
  }
  for (const { name, tenants = [] } of publicPrompts) {
    for (const tenant of tenants.filter((listed) => !keys.some((key) => key.tenant === listed))) {
      if (isTokenTenant(tenant, config)) continue;
      yield `the public prompt ${name} lists the tenant ${tenant}, which has no key`;
    }
  }
  for (const [name, model] of Object.entries(models)) {
    if ("verify" in model && !model.verify) {
      yield `the model ${name} has verify: false, so a replica that ignores salts would go unnoticed`;
    }
  }
  if (Object.values(models).some((model) => "source" in model && model.source === TINY_SOURCE)) {
    yield TINY_NOTICE;
  }
}
