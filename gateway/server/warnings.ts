import type { Config } from "../../proto/config/config.ts";
import { tenantsOf } from "../../proto/config/issuers.ts";
import { formatPath } from "../../proto/config/mistake.ts";
import { isKnownTenant, unusedReservations } from "../../proto/config/tenant-names.ts";
import { TINY_NOTICE, TINY_SOURCE } from "../../proto/worker/settings.ts";
import type { Caller } from "../identity/caller.ts";
import { flowWarnings } from "./flow-warnings.ts";

const MIN_STRONG_KEY_LENGTH = 16;

/** Settings that are allowed, but that an operator should know the price of. */
export function* configWarnings(config: Config, roster: readonly Caller[]): Generator<string> {
  const { keys, issuers, policies, models } = config;
  for (const [name, { scope, padding }] of Object.entries(policies)) {
    const holders = keys.filter(({ policy }) => policy === name);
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
  yield* flowWarnings(config);
  yield* unknownTenantWarnings(config);
  yield* priceWarnings(config);
  for (const [name, model] of Object.entries(models)) {
    if ("verify" in model && !model.verify) {
      yield `the model ${name} has verify: false, so a replica that ignores salts would go unnoticed`;
    }
  }
  if (Object.values(models).some((model) => "source" in model && model.source === TINY_SOURCE)) {
    yield TINY_NOTICE;
  }
}

/** A misspelt tenant silently gets no rate, budget or prompt. */
function* unknownTenantWarnings(config: Config): Generator<string> {
  const { publicPrompts, limits, usage, keys, mcpServers } = config;
  for (const { name, tenants = [] } of publicPrompts) {
    for (const tenant of tenants.filter((listed) => !isKnownTenant(listed, config))) {
      yield `the public prompt ${name} lists the tenant ${tenant}, which has no key`;
    }
  }
  for (const [name, { tenantHeaders = {} }] of Object.entries(mcpServers)) {
    for (const tenant of Object.keys(tenantHeaders).filter(
      (each) => !isKnownTenant(each, config),
    )) {
      yield `the MCP server ${name} has a credential for the tenant ${tenant}, which has no key`;
    }
  }
  for (const tenant of Object.keys(limits.tenantRates)) {
    if (!isKnownTenant(tenant, config))
      yield `tenantRates lists the tenant ${tenant}, which has no key`;
  }
  for (const { tenant, key } of usage.budgets) {
    if (!isKnownTenant(tenant, config)) {
      yield `usage.budgets lists the tenant ${tenant}, which has no key`;
    } else if (
      key !== undefined &&
      !keys.some((each) => each.tenant === tenant && each.name === key)
    ) {
      yield `usage.budgets lists the key ${key}, which the tenant ${tenant} does not have`;
    }
  }
  for (const { path, message } of unusedReservations(config))
    yield `${formatPath(path)}: ${message}`;
}

function* priceWarnings({ usage, models, adapters }: Config): Generator<string> {
  if (usage.budgets.every(({ monthlyCost }) => monthlyCost === undefined)) return;
  for (const [name, { prices }] of Object.entries({ ...models, ...adapters })) {
    if (prices === undefined)
      yield `the model ${name} has no prices, so no monthlyCost limits its use`;
  }
}
