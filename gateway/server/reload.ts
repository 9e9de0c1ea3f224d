import { isDeepStrictEqual } from "node:util";
import type { Config } from "../../proto/config/config.ts";
import { Keyring } from "../identity/keyring.ts";
import { PublicPrompts } from "../isolation/public-prompts.ts";
import { type Deployment, fleetContextOf } from "./deployment.ts";
import { configWarnings } from "./warnings.ts";

/** The settings that stay as they were at the start. */
function fixedSettingsOf(config: Config): Record<string, unknown> {
  const { listen, secret, state, witness, dns, limits, logLevel, decisionLog, trace } = config;
  const listeners = {
    listen,
    tls: config.tls !== undefined,
    "admin.listen": config.admin?.listen,
    "admin.tls": config.admin?.tls !== undefined,
  };
  return { ...listeners, secret, state, witness, dns, limits, logLevel, decisionLog, trace };
}

/** Swaps in new keys, policies, prompts and models. A request in progress keeps those it began with. */
export function reload(deployment: Deployment, first: Config, next: Config): void {
  const { secret, log } = deployment;
  // All that can fail comes first.
  const keyring = new Keyring(next, log, deployment.keyring);
  const publicPrompts = new PublicPrompts(secret, next.publicPrompts);

  Object.assign(deployment, { keyring, adminKey: next.admin?.key });
  deployment.placer.prompts = publicPrompts;
  deployment.fleet.update(next.models, fleetContextOf(deployment, first), (model, reason) => {
    deployment.metrics.countReload("failed");
    log.error({ model, reason }, "the model's new settings do not work, so it stays as it was");
  });

  const [before, after] = [fixedSettingsOf(first), fixedSettingsOf(next)];
  const keys = Object.keys(before).filter((key) => !isDeepStrictEqual(before[key], after[key]));
  if (keys.length > 0) log.warn({ keys }, "these settings change only at a restart");
  for (const warning of configWarnings(next)) log.warn(warning);
}
