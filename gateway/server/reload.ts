import { isDeepStrictEqual } from "node:util";
import type { Config } from "../../proto/config/config.ts";
import { formatMistake, MAX_REPORTED_MISTAKES } from "../../proto/config/mistake.ts";
import { idleLimits, newIdleLimits } from "../../proto/config/tenant-names.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { nextTurn } from "../core/next-turn.ts";
import { Keyring } from "../identity/keyring.ts";
import { Roster } from "../identity/roster.ts";
import { publicPromptsOf } from "../isolation/public-prompts.ts";
import { reloadableObstacleOf } from "./cores/thread-count.ts";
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
    cores: config.cores,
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
export function reload(deployment: Deployment, first: Config, next: Config, roster?: Roster): void {
  const { secret, log, problems, accounting, broker } = deployment;
  // All that can fail comes first.
  if (accounting === undefined && next.usage.budgets.length > 0) {
    throw new InputError("usage.budgets: this gateway does not count usage, so restart it");
  }
  const obstacle = deployment.commons.threadCount > 1 && reloadableObstacleOf(next);
  if (obstacle) throw new InputError(`cores: ${obstacle}, which needs a restart on one core`);
  const idle = newIdleLimits(next, deployment.config).slice(0, MAX_REPORTED_MISTAKES);
  if (idle.length > 0) throw new InputError(idle.map(formatMistake).join("\n"));
  const keyring = new Keyring(next, log, deployment.keyring, roster);
  const publicPrompts = publicPromptsOf(secret, next);
  broker?.update(next);

  Object.assign(deployment, { keyring, config: next });
  problems.reload = undefined;
  deployment.resources.rates.update(next.limits);
  accounting?.update(next.usage);
  deployment.jobs.prompts = publicPrompts;
  deployment.fleet.update(next, fleetContextOf(deployment, first), (model, reason) => {
    problems.reload = `models.${model}: ${reason}`;
    deployment.metrics.countReload("failed");
    log.error({ model, reason }, "the model's new settings do not work, so it stays as it was");
  });

  deployment.prefixes.wake();

  const [before, after] = [fixedSettingsOf(first), fixedSettingsOf(next)];
  const keys = Object.keys(before).filter((key) => !isDeepStrictEqual(before[key], after[key]));
  if (keys.length > 0) log.warn({ keys }, "these settings change only at a restart");
  problems.warnings = [];
  noteConfigProblems(deployment);
}

/** For a config that differs from the one in use by its keys alone. */
export async function reloadKeys(deployment: Deployment, next: Config): Promise<void> {
  const keyring = new Keyring(next, deployment.log, deployment.keyring, await Roster.inTurns(next));
  Object.assign(deployment, { keyring, config: next });
  deployment.fleet.follow(fleetContextOf(deployment, { ...next, limits: deployment.limits }));
  deployment.prefixes.wake();
  await nextTurn();
  noteConfigProblems(deployment);
}

/** Keeps what is wrong with the config in use for the status page, and logs what is new. */
export function noteConfigProblems(deployment: Deployment): void {
  const { config, keyring, broker, problems, log, commons } = deployment;
  // The main thread has the same config, and says it once.
  if (commons.main) return;
  const earlier = new Set(problems.warnings);
  problems.warnings = [...configWarnings(config, keyring.roster), ...(broker?.warnings ?? [])];
  for (const warning of problems.warnings) if (!earlier.has(warning)) log.warn(warning);

  const idle = [...idleLimits(config)].slice(0, MAX_REPORTED_MISTAKES).map(formatMistake);
  for (const reason of idle.filter((each) => !problems.idleLimits.includes(each))) {
    log.error({ reason }, "a limit in the config applies to no caller");
  }
  problems.idleLimits = idle;

  const { mistakes = [], mistakeLines = [], isCutShort = false } = config.fileKeys ?? {};
  const outcome = isCutShort
    ? "The keys file is missing or cut short, so the keys that it may have lost stay"
    : "The keys file has mistakes, and the entries that have them are left out";
  const reason = mistakes.join("\n");
  const problem = mistakes.length > 0 ? `${outcome}: ${reason}` : undefined;
  if (problem !== undefined && problem !== problems.keysFile)
    log.error({ reason }, outcome.toLowerCase());
  Object.assign(problems, { keysFile: problem, keysFileLines: mistakeLines });
}
