import { isDeepStrictEqual } from "node:util";
import type { Config } from "../../proto/config/config.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { Keyring } from "../identity/keyring.ts";
import { PublicPrompts } from "../isolation/public-prompts.ts";
import { type Deployment, fleetContextOf } from "./deployment.ts";
import { configWarnings } from "./warnings.ts";

/** The settings that stay as they were at the start. */
function fixedSettingsOf(config: Config): Record<string, unknown> {
  const { listen, secret, state, witness, dns, logLevel, decisionLog, trace, tracing } = config;
  const limits = { ...config.limits, tenantRate: undefined, tenantRates: undefined };
  const listeners = {
    listen,
    tls: config.tls !== undefined,
    "admin.listen": config.admin?.listen,
    "admin.tls": config.admin?.tls !== undefined,
  };
  return {
    ...listeners,
    secret,
    state,
    witness,
    dns,
    limits,
    logLevel,
    decisionLog,
    trace,
    tracing,
    "whether there are mcpServers": Object.keys(config.mcpServers).length > 0,
    "mcp.maxHandles": config.mcp.maxHandles,
    "mcp.maxHandleBytes": config.mcp.maxHandleBytes,
    "usage.enabled": config.usage.enabled,
  };
}

/** Swaps in new keys, policies, prompts and models. A request in progress keeps those it began with. */
export function reload(deployment: Deployment, first: Config, next: Config): void {
  const { secret, log, troubles, accounting, broker } = deployment;
  // All that can fail comes first.
  if (accounting === undefined && next.usage.budgets.length > 0) {
    throw new InputError("usage.budgets: this gateway does not count usage, so restart it");
  }
  const keyring = new Keyring(next, log, deployment.keyring);
  const publicPrompts = new PublicPrompts(secret, next.publicPrompts);
  broker?.update(next);

  Object.assign(deployment, { keyring, config: next });
  Object.assign(troubles, { reload: undefined, keysFile: undefined });
  deployment.resources.rates.update(next.limits);
  accounting?.update(next.usage);
  deployment.placer.prompts = publicPrompts;
  deployment.fleet.update(next, fleetContextOf(deployment, first), (model, reason) => {
    troubles.reload = `models.${model}: ${reason}`;
    deployment.metrics.countReload("failed");
    log.error({ model, reason }, "the model's new settings do not work, so it stays as it was");
  });

  const [before, after] = [fixedSettingsOf(first), fixedSettingsOf(next)];
  const keys = Object.keys(before).filter((key) => !isDeepStrictEqual(before[key], after[key]));
  if (keys.length > 0) log.warn({ keys }, "these settings change only at a restart");
  troubles.warnings = [...configWarnings(next, keyring.roster), ...(broker?.warnings ?? [])];
  for (const warning of troubles.warnings) log.warn(warning);
}

/** For a config that differs from the one in use by its keys alone. */
export function reloadKeys(deployment: Deployment, next: Config): void {
  const keyring = new Keyring(next, deployment.log, deployment.keyring);
  Object.assign(deployment, { keyring, config: next });
  deployment.fleet.follow(fleetContextOf(deployment, { ...next, limits: deployment.limits }));
}
