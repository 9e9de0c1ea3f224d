import { join } from "node:path";
import { type Address, formatAddress } from "../../../proto/input/address.ts";
import { plural } from "../../../proto/report/numbers.ts";
import { DIALECTS } from "../../engines/http/wire/request/dialects.ts";
import { pluginDialectOf } from "../../engines/http/wire/request/plugin-dialects.ts";
import { CONFIG_FILE } from "./config-text.ts";
import type { Suggestions } from "./suggestions.ts";
import type { Survey } from "./survey.ts";

export const CLIENT_KEY_FILE = "client-key.txt";

const MAX_PRINTED_TENANTS = 50;

export function foundText(
  survey: Survey,
  files: readonly string[],
  suggestions: Suggestions | undefined,
  out: string,
): string {
  const written = `Wrote these files, which only you can read:\n${indented(files)}`;
  const suggested = suggestions ? suggestionParagraphs(suggestions, out) : [];
  return `${[engineParagraph(survey), written, ...suggested].join("\n\n")}\n`;
}

export function nextCommandsOf(ok: boolean, { models }: Survey, out: string): string[] {
  const config = configFlagOf(out);
  if (!ok) return [`kvfence doctor ${config}`];
  const canAudit = models.some(({ task }) => task === "generate");
  return [
    `kvfence serve ${config}`,
    ...(canAudit ? [`kvfence audit ${config} --before-after`] : []),
  ];
}

export function nextText(ok: boolean, commands: string[], listen: Address, out: string): string {
  const [first, audit] = commands.map((command) => `  npx ${command}`);
  if (!ok) return `Mend each ERROR, and then check again:\n${first}`;
  return [
    `Next, start the gateway:\n${first}`,
    ...(audit ? [`While it runs, compare the engine with and without it:\n${audit}`] : []),
    `Clients use http://${formatAddress(listen)}/v1, with the key in ${join(out, CLIENT_KEY_FILE)}.`,
  ].join("\n\n");
}

function engineParagraph(survey: Survey): string {
  const { engine, version, url, hasPlugin, hasCache, models, missingFlags } = survey;
  const title = engine === "openai" ? "an OpenAI-style server" : DIALECTS[engine].title;
  const lines = models.flatMap(({ name, task, aliases, adapters }) => [
    `Model: ${[name, ...aliases].join(" or ")}${task === "generate" ? "" : ` (${task})`}`,
    ...adapters.map((adapter) => `Adapter: ${adapter}`),
  ]);
  const takesPlugin =
    (engine === "vllm" || engine === "sglang") &&
    hasCache &&
    models.some(({ task }) => task === "generate");
  if (!hasCache) lines.push("Prefix cache: off, so the config says cache: none.");
  if (hasPlugin) lines.push("Plugin: running, so the config requires it.");
  else if (takesPlugin) {
    lines.push(
      `Plugin: none, so callers can evict each other. ${pluginDialectOf(survey).installFix}`,
    );
  }
  lines.push(...missingFlags.map(({ flag, cost }) => `Missing: ${flag}. Without it, ${cost}.`));
  return `Found ${[title, version].filter(Boolean).join(" ")} at ${url}.\n${indented(lines)}`;
}

function suggestionParagraphs(
  { requestCount, tenants, prompts }: Suggestions,
  out: string,
): string[] {
  const commands = tenants
    .slice(0, MAX_PRINTED_TENANTS)
    .map(({ name }) => `npx kvfence keys new ${configFlagOf(out)} --tenant ${shellWord(name)}`);
  const others = tenants.length - commands.length;
  if (others > 0) commands.push(`# and ${others} more, which --json lists`);
  const drafts = prompts.flatMap(({ name, requestCount: count, doubts }) => [
    `${name}, in ${plural(count, "request")}`,
    ...doubts.map((doubt) => `  ${doubt}`),
  ]);
  const log = `The log has ${plural(requestCount, "request")}`;
  return [
    tenants.length === 0
      ? `${log}, and names no tenant.`
      : `${log} from ${plural(tenants.length, "tenant")}. To give each a key:\n${indented(commands)}`,
    prompts.length === 0
      ? "It shows no prompt that several callers have in common."
      : `Several callers opened with each of these. None is public until you read its files and take its entry in ${CONFIG_FILE} out of comments:\n${indented(drafts)}`,
  ];
}

function configFlagOf(out: string): string {
  return `--config ${shellWord(join(out, CONFIG_FILE))}`;
}

/** Names from a log are anyone's text, and these lines are meant to be pasted. */
function shellWord(text: string): string {
  return /^[\w@%+:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

function indented(lines: readonly string[]): string {
  return lines.map((line) => `  ${line}`).join("\n");
}
