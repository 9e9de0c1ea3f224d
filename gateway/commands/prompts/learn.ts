import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { dump } from "js-yaml";
import { limitsSchema } from "../../../proto/config/limits.ts";
import { escapeVariables } from "../../../proto/config/variables.ts";
import type { Address } from "../../../proto/input/address.ts";
import { InputError, systemCodeOf } from "../../../proto/input/input-error.ts";
import { listenForSamples } from "../../server/sample-listener.ts";
import { type CommonPrompt, commonPromptOf } from "./common-prompt.ts";
import { type Draft, ENDINGS, prefixDraft, publicPromptDraft } from "./drafts.ts";
import { type Suspect, suspectsIn } from "./private-looking.ts";
import { type ApiName, readSavedRequest } from "./saved-request.ts";

export interface LearnFlags {
  readonly name: string;
  readonly out: string;
  readonly api?: ApiName;
  readonly listen?: Address;
  readonly requests: number;
  readonly prefix?: boolean;
  readonly json?: boolean;
}

interface Lesson extends Omit<Draft, "files"> {
  readonly samples: { readonly used: number; readonly skipped: number };
  readonly characters: number;
  readonly toolCount: number;
  readonly turnCount: number;
  readonly passageCount: number;
  readonly doubts: readonly string[];
  readonly warnings: readonly (Suspect & { readonly file: string })[];
}

/** `kvfence prompts learn`. It writes files for someone to read, and registers nothing. */
export async function runLearn(files: readonly string[], flags: LearnFlags): Promise<void> {
  const { name, out, listen } = flags;
  if (files.length === 0 && listen === undefined) {
    throw new InputError("give the files of saved requests, or --listen 127.0.0.1:PORT");
  }
  if (!/^\w[\w.-]{0,63}$/.test(name)) {
    throw new InputError("--name takes up to 64 letters, digits, dots and hyphens");
  }
  const stem = join(out, name);
  const paths = Object.values(ENDINGS[flags.prefix ? "prefix" : "publicPrompt"]).map(
    (ending) => stem + ending,
  );
  // Checked first, so that no samples are gathered in vain.
  prepareFolder(out, paths);

  const limits = limitsSchema.parse({});
  const requests = files.map((file) => readSavedRequest(file, limits, flags.api).request);
  if (listen) requests.push(...(await listenForSamples(listen, flags.requests, limits)));
  // Only the operator can have the gateway move text.
  const prompt = commonPromptOf(requests, { movesText: !flags.prefix });
  const draft = (flags.prefix ? prefixDraft : publicPromptDraft)(prompt, stem);

  const lesson: Lesson = {
    samples: { used: prompt.samples.length, skipped: requests.length - prompt.samples.length },
    characters: prompt.text.length,
    toolCount: prompt.tools.length,
    turnCount: prompt.turns.length,
    passageCount: prompt.passages.length,
    doubts: prompt.doubts,
    entry: draft.entry,
    bodyFile: draft.bodyFile,
    warnings: write(draft),
  };
  const json = JSON.stringify({ schemaVersion: 1, name, ...lesson }, null, 2);
  console.log(flags.json ? json : summaryOf(name, prompt.kind, lesson));
}

function prepareFolder(folder: string, paths: readonly string[]): void {
  const taken = paths.find((path) => existsSync(path));
  if (taken) throw new InputError(`${taken} exists already; choose another --name or --out`);
  try {
    mkdirSync(folder, { recursive: true });
  } catch (error) {
    throw new InputError(`--out: ${folder} cannot be made (${systemCodeOf(error)})`);
  }
}

function write({ files }: Draft): Lesson["warnings"] {
  // Until someone has read them, they may hold private text.
  for (const [file, content] of files) {
    writeFileSync(file, `${content}\n`, { mode: 0o600, flag: "wx" });
  }
  return suspectsIn(files);
}

function summaryOf(name: string, kind: CommonPrompt["kind"], lesson: Lesson): string {
  const { samples, characters, toolCount, turnCount, passageCount, doubts, warnings } = lesson;
  const skipped = samples.skipped > 0 ? ` ${samples.skipped} on other prompts were skipped.` : "";
  const counts = { tool: toolCount, turn: turnCount, "later passage": passageCount };
  const parts = Object.entries(counts)
    .filter(([, count]) => count > 0)
    .map(([noun, count]) => `${count} ${noun}${count === 1 ? "" : "s"}`);
  if (characters > 0) {
    parts.unshift(`${characters} characters of ${kind === "chat" ? "system text" : "text"}`);
  }
  const suspects = warnings.map(
    ({ file, line, kind, text }) => `  ${file}:${line}: ${kind} ${JSON.stringify(text)}`,
  );
  const paragraphs = [
    `${samples.used} requests have ${new Intl.ListFormat("en-GB").format(parts)} in common.${skipped}`,
    ...doubts,
    ...(suspects.length > 0 ? [`These look private:\n${suspects.join("\n")}`] : []),
    ...nextStepsOf(name, lesson),
  ];
  return paragraphs.join("\n\n");
}

function nextStepsOf(name: string, { entry, bodyFile }: Lesson): string[] {
  if (bodyFile !== undefined) {
    return [
      "Nothing is registered. Any end user can tell whether it has guessed a prefix, so read the " +
        "file first, and cut it short of anything that one of them may not see. Then send it " +
        "with the application's key:",
      `curl -X PUT "$KVFENCE_URL/v1/prefixes/${name}" -H "Authorization: Bearer $KVFENCE_KEY" ` +
        `--json ${JSON.stringify(`@${bodyFile}`)}`,
    ];
  }
  return [
    "Nothing is registered. Any caller can tell whether it has guessed a public prompt, so read " +
      "the files first, and cut the text short of anything private. Then add this to the config, " +
      "with paths that start from the config's folder:",
    escapeVariables(dump({ publicPrompts: { [name]: entry } })).trimEnd(),
  ];
}
