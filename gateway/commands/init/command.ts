import { join } from "node:path";
import { AUDIT_KEYS_FILE } from "../../../proto/config/audit-keys.ts";
import type { Config } from "../../../proto/config/config.ts";
import { credential } from "../../../proto/config/fields.ts";
import { loadConfig } from "../../../proto/config/load.ts";
import type { HttpModel } from "../../../proto/config/models.ts";
import type { Address } from "../../../proto/input/address.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import { SERVER_URL_FORMS, serverRootOf } from "../../../proto/input/server-url.ts";
import { printable } from "../../../proto/report/printable.ts";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import { assessDeployment } from "../doctor/doctor.ts";
import { formatReport } from "../doctor/report.ts";
import { newKey } from "../keys/new.ts";
import { CONFIG_FILE, configText, KEYS_FILE, keysText } from "./config-text.ts";
import { freeAddressFrom } from "./free-port.ts";
import { refuseExisting, writeAllOrNone } from "./new-files.ts";
import { type ReadLog, type Suggestions, suggestFrom } from "./suggestions.ts";
import { CLIENT_KEY_FILE, foundText, nextCommandsOf, nextText } from "./summary.ts";
import { type Survey, surveyEngine } from "./survey.ts";

const CALLERS_PORT = 8080;
const ADMIN_PORT = 8081;

export interface InitFlags {
  readonly url: string;
  readonly key?: string;
  readonly out: string;
  readonly model?: readonly string[];
  readonly engine?: HttpModel["engine"];
  readonly listen?: Address;
  readonly requests?: string;
  readonly columns?: Readonly<Record<string, string>>;
  readonly json?: boolean;
}

/** `kvfence init`. Its files stay if `doctor` finds a fault, since the engine is what needs mending. */
export async function runInit(flags: InitFlags, readLog: ReadLog): Promise<void> {
  const { out, engine, requests, columns } = flags;
  const url = serverRootOf(flags.url);
  if (url === undefined) throw new InputError(`--url: expected ${SERVER_URL_FORMS}`);
  const apiKey = flags.key?.trim() || undefined;
  const [keyIssue] = credential.optional().safeParse(apiKey).error?.issues ?? [];
  if (keyIssue) throw new InputError(`--key: ${keyIssue.message}`);
  const keyFiles = newKeyFiles();
  refuseExisting([CONFIG_FILE, ...keyFiles.keys()].map((file) => join(out, file)));

  const survey = await surveyEngine({ url, apiKey, engine, modelNames: flags.model });
  const suggestions =
    requests === undefined ? undefined : await suggestFrom(await readLog({ requests, columns }));
  const files = [...keyFiles, ...(await configFiles(survey, suggestions, apiKey, flags.listen))];
  const byPath = new Map(files.map(([file, text]) => [join(out, file), text]));
  const config = writeAllOrNone(byPath, () => loadConfig(join(out, CONFIG_FILE)));
  await report(config, { survey, suggestions, files: [...byPath.keys()] }, flags);
}

/** The audit's keys have the default policy, or it would say nothing of real callers. */
function newKeyFiles(): Map<string, string> {
  const [first, victim, probe] = [newKey(), newKey(), newKey()];
  const entries = [
    { name: "first", tenant: "default", user: "first", sha256: sha256Hex(first) },
    { name: "audit", tenant: "audit-a", user: "audit", sha256: sha256Hex(victim) },
    { name: "audit", tenant: "audit-b", user: "audit", sha256: sha256Hex(probe) },
  ];
  return new Map([
    [KEYS_FILE, keysText(entries)],
    [CLIENT_KEY_FILE, `${first}\n`],
    [AUDIT_KEYS_FILE, `# kvfence audit reads these. The gateway does not.\n${victim}\n${probe}\n`],
  ]);
}

/** The config comes last, so that where it exists, all else does. */
async function configFiles(
  survey: Survey,
  suggestions: Suggestions | undefined,
  apiKey: string | undefined,
  givenListen: Address | undefined,
): Promise<[string, string][]> {
  const listen = givenListen ?? (await freeAddressFrom(CALLERS_PORT));
  const admin = { listen: await freeAddressFrom(ADMIN_PORT, listen), key: newKey() };
  const prompts = suggestions?.prompts ?? [];
  const suggestedPrompts = Object.fromEntries(prompts.map(({ name, entry }) => [name, entry]));
  const drafts = prompts.flatMap(({ files }) => [...files]);
  return [
    ...drafts.map(([file, text]): [string, string] => [file, `${text}\n`]),
    [CONFIG_FILE, configText({ survey, apiKey, listen, admin, suggestedPrompts })],
  ];
}

async function report(
  config: Config,
  made: { survey: Survey; suggestions: Suggestions | undefined; files: readonly string[] },
  { out, json }: InitFlags,
): Promise<void> {
  const { survey, suggestions, files } = made;
  if (!json) console.log(printable(foundText(survey, files, suggestions, out)));
  console.error("Probing the engine. On a CPU this can take a minute.");
  const doctor = await assessDeployment(config);
  const { ok } = doctor;
  if (!ok) process.exitCode = 1;
  const next = nextCommandsOf(ok, survey, out);
  if (!json) {
    console.log(printable(`${formatReport(doctor)}\n\n${nextText(ok, next, config.listen, out)}`));
    return;
  }
  // The drafts' text stays in their files.
  const prompts = suggestions?.prompts.map(({ files: _text, ...prompt }) => prompt);
  const suggested = suggestions && { ...suggestions, prompts };
  const result = { schemaVersion: 1, ok, ...survey, files, suggested, doctor, next };
  console.log(JSON.stringify(result, null, 2));
}
