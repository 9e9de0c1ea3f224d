import type { Config } from "../../proto/config/config.ts";
import { NamedCallers } from "../../proto/config/tenant-names.ts";
import { TINY_NOTICE, TINY_SOURCE } from "../../proto/worker/settings.ts";
import type { Caller } from "../identity/caller.ts";
import { flowWarnings } from "./flow-warnings.ts";

/** Settings that are allowed, but that an operator should know the price of. */
export function* configWarnings(config: Config, roster: readonly Caller[]): Generator<string> {
  const { keys, policies, models } = config;
  const withoutUser = new Set(
    keys.filter(({ user, proxy }) => !user && !proxy).map(({ policy }) => policy),
  );
  for (const [name, { scope, padding }] of Object.entries(policies)) {
    const isOpen = scope === "shared" && padding === undefined;
    if (isOpen && roster.some(({ policyNames }) => policyNames.includes(name))) {
      yield `the policy ${name} has scope shared: its callers can time each other's prompts`;
    }
    if ((scope === "user" || scope === "session") && withoutUser.has(name)) {
      yield `the policy ${name} has scope ${scope}, so its keys that name no user get no private reuse`;
    }
  }
  yield* flowWarnings(config);
  yield* unknownTenantWarnings(config);
  for (const [name, model] of Object.entries(models)) {
    if ("verify" in model && !model.verify) {
      yield `the model ${name} has verify: false, so a replica that ignores salts would go unnoticed`;
    }
  }
  if (Object.values(models).some((model) => "source" in model && model.source === TINY_SOURCE)) {
    yield TINY_NOTICE;
  }
}

/** A misspelt tenant here is given less than was meant, so it is no mistake. */
function* unknownTenantWarnings(config: Config): Generator<string> {
  const callers = new NamedCallers(config);
  const isUnknown = (tenant: string): boolean => !callers.hasTenant(tenant);
  for (const { name, tenants = [] } of config.publicPrompts) {
    for (const tenant of tenants.filter(isUnknown)) {
      yield `the public prompt ${name} lists the tenant ${tenant}, which has no key`;
    }
  }
  for (const [name, { tenantHeaders = {} }] of Object.entries(config.mcpServers)) {
    for (const tenant of Object.keys(tenantHeaders).filter(isUnknown)) {
      yield `the MCP server ${name} has a credential for the tenant ${tenant}, which has no key`;
    }
  }
}
