import type { Config } from "../../proto/config/config.ts";
import { checkWithKeysFile, loadConfig } from "../../proto/config/load.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { plural } from "../../proto/report/numbers.ts";
import { printable } from "../../proto/report/printable.ts";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { SYSTEM_CLOCK } from "../core/clock.ts";
import { createLogger } from "../core/log.ts";
import { fleetInputsOf } from "../server/deployment.ts";
import { configWarnings } from "../server/warnings.ts";
import { newSecret } from "../state/secret.ts";

const EXIT_BAD_INPUT = 2;

export interface CheckFlags {
  readonly config: string;
  readonly strict?: boolean;
  readonly withoutSecrets?: boolean;
  readonly json?: boolean;
}

/** `kvfence check`. It opens no connection, and writes no file. */
export async function runCheck(flags: CheckFlags): Promise<void> {
  let config: Config;
  let warnings: string[];
  try {
    config = loadConfig(flags.config, flags.withoutSecrets ? withStandIns() : process.env);
    checkWithKeysFile(flags.config, config);
    const { keyring } = fleetInputsOf(config, newSecret(), createLogger("silent"), SYSTEM_CLOCK);
    warnings = [...configWarnings(config, keyring.roster)];
    if (Object.keys(config.mcpServers).length > 0) {
      warnings.push(...(await import("../mcp/warnings.ts")).mcpWarnings(config));
    }
  } catch (error) {
    if (!flags.json || !(error instanceof InputError)) throw error;
    const mistakes = error.message.split("\n");
    console.log(JSON.stringify({ schemaVersion: 1, ok: false, mistakes, warnings: [] }));
    process.exitCode = EXIT_BAD_INPUT;
    return;
  }

  const ok = !flags.strict || warnings.length === 0;
  if (!ok) process.exitCode = 1;
  if (flags.json) {
    console.log(JSON.stringify({ schemaVersion: 1, ok, mistakes: [], warnings }));
    return;
  }
  const counts = [
    plural(Object.keys({ ...config.models, ...config.adapters }).length, "model"),
    plural(config.keys.length, "key"),
    plural(warnings.length, "warning"),
  ];
  for (const warning of warnings) console.log(printable(`warning: ${warning}`));
  console.log(`${flags.config} has no mistakes: ${counts.join(", ")}.`);
}

/** Each unset variable gets a text of its own, which passes for a key or a secret. */
function withStandIns(): NodeJS.ProcessEnv {
  return new Proxy(process.env, {
    get: (env, name) => env[String(name)] || sha256Hex(String(name)),
  });
}
