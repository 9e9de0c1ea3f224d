import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { checkWithKeysFile, loadConfig } from "../../proto/config/load.ts";
import { InputError } from "../../proto/input/input-error.ts";
import type { LoggedRequest } from "../../proto/logged-request.ts";
import { plural } from "../../proto/report/numbers.ts";
import { printable } from "../../proto/report/printable.ts";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { SYSTEM_CLOCK } from "../core/clock.ts";
import { createLogger } from "../core/log.ts";
import { fleetInputsOf } from "../server/deployment.ts";
import { configWarnings } from "../server/warnings.ts";
import { newSecret } from "../state/secret.ts";
import { checkRequests, type RequestFlags } from "./check/requests.ts";

const EXIT_BAD_INPUT = 2;

export interface CheckFlags extends RequestFlags {
  readonly config: string;
  readonly withoutSecrets?: boolean;
  readonly json?: boolean;
}

/** `kvfence check`. It opens no connection, and writes only to `--out`, which must exist. */
export async function runCheck(
  flags: CheckFlags,
  log?: AsyncIterable<LoggedRequest>,
): Promise<void> {
  const { summary, ...result } = await check(flags, log).catch((error) => {
    if (!flags.json || !(error instanceof InputError)) throw error;
    return { ok: false, mistakes: error.message.split("\n"), warnings: [], summary: "" };
  });
  const json = JSON.stringify({ schemaVersion: 1, ...result });
  console.log(flags.json ? json : summary);
  if (!result.ok) process.exitCode = result.mistakes.length > 0 ? EXIT_BAD_INPUT : 1;
  if (flags.out === undefined) return;
  const file = join(flags.out, "check.json");
  writeFileSync(file, `${json}\n`);
  console.error(`The report is ${file}.`);
}

interface Report {
  readonly ok: boolean;
  readonly mistakes: readonly string[];
  readonly warnings: readonly string[];
  readonly log?: object;
  readonly summary: string;
}

async function check(flags: CheckFlags, log?: AsyncIterable<LoggedRequest>): Promise<Report> {
  const config = loadConfig(flags.config, flags.withoutSecrets ? withStandIns() : process.env);
  checkWithKeysFile(flags.config, config);
  const { keyring } = fleetInputsOf(config, newSecret(), createLogger("silent"), SYSTEM_CLOCK);
  const warnings = [...configWarnings(config, keyring.roster)];
  if (Object.keys(config.mcpServers).length > 0) {
    warnings.push(...(await import("../mcp/warnings.ts")).mcpWarnings(config));
  }
  const counts = [
    plural(Object.keys({ ...config.models, ...config.adapters }).length, "model"),
    plural(config.keys.length, "key"),
    plural(warnings.length, "warning"),
  ];
  const lines = warnings.map((warning) => printable(`warning: ${warning}`));
  lines.push(`${flags.config} has no mistakes: ${counts.join(", ")}.`);

  const checked = log && (await checkRequests(config, log, flags));
  if (checked) lines.push("", checked.summary);
  const ok = (!flags.strict || warnings.length === 0) && checked?.ok !== false;
  return { ok, mistakes: [], warnings, log: checked?.result, summary: lines.join("\n") };
}

/** Each unset variable gets a text of its own, which passes for a key or a secret. */
function withStandIns(): NodeJS.ProcessEnv {
  return new Proxy(process.env, {
    get: (env, name) => env[String(name)] || sha256Hex(String(name)),
  });
}
