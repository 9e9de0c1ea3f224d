import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { dump } from "js-yaml";
import { limitsSchema } from "../../../proto/config/limits.ts";
import { escapeVariables } from "../../../proto/config/variables.ts";
import type { Address } from "../../../proto/input/address.ts";
import { InputError, systemCodeOf } from "../../../proto/input/input-error.ts";
import { listenForSamples } from "../../server/sample-listener.ts";
import { type CommonPrompt, commonPromptOf } from "./common-prompt.ts";
import { privateLookingIn, type Suspect } from "./private-looking.ts";
import { type ApiName, readSavedRequest } from "./saved-request.ts";

export interface LearnFlags {
  readonly name: string;
  readonly out: string;
  readonly api?: ApiName;
  readonly listen?: Address;
  readonly requests: number;
  readonly json?: boolean;
}

interface Lesson {
  readonly samples: { readonly used: number; readonly skipped: number };
  readonly characters: number;
  readonly toolCount: number;
  /** For `publicPrompts`. */
  readonly entry: object;
  readonly doubts: readonly string[];
  readonly warnings: readonly (Suspect & { readonly file: string })[];
}

/** `kvfence prompts learn`. It writes files for the operator to read, and registers nothing. */
export async function runLearn(files: readonly string[], flags: LearnFlags): Promise<void> {
  const { name, out, listen } = flags;
  if (files.length === 0 && listen === undefined) {
    throw new InputError("give the files of saved requests, or --listen 127.0.0.1:PORT");
  }
  if (!/^\w[\w.-]{0,63}$/.test(name)) {
    throw new InputError("--name takes up to 64 letters, digits, dots and hyphens");
  }
  const paths = { file: join(out, `${name}.txt`), toolsFile: join(out, `${name}.tools.json`) };
  // Checked first, so that no samples are gathered in vain.
  prepareFolder(out, Object.values(paths));

  const limits = limitsSchema.parse({});
  const requests = files.map((file) => readSavedRequest(file, limits, flags.api).request);
  if (listen) requests.push(...(await listenForSamples(listen, flags.requests, limits)));
  const prompt = commonPromptOf(
    requests.flatMap(({ input }) => (input.kind === "chat" ? input : [])),
  );

  const lesson: Lesson = {
    samples: { used: prompt.sampleCount, skipped: requests.length - prompt.sampleCount },
    characters: prompt.text.length,
    toolCount: prompt.tools.length,
    doubts: prompt.doubts,
    ...write(prompt, paths),
  };
  const json = JSON.stringify({ schemaVersion: 1, name, ...lesson }, null, 2);
  console.log(flags.json ? json : summaryOf(name, lesson));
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

function write(
  { text, tools, efforts, hasTail }: CommonPrompt,
  paths: Readonly<Record<"file" | "toolsFile", string>>,
): Pick<Lesson, "entry" | "warnings"> {
  const hasTools = tools.length > 0;
  const definitions = tools.map((tool) => ({ type: "function", function: tool }));
  const contents = new Map([[paths.file, text]]);
  if (hasTools) contents.set(paths.toolsFile, JSON.stringify(definitions, null, 2));
  // Until someone has read them, they may hold private text.
  for (const [file, content] of contents)
    writeFileSync(file, `${content}\n`, { mode: 0o600, flag: "wx" });

  const entry = {
    file: paths.file,
    toolsFile: hasTools ? paths.toolsFile : undefined,
    efforts: efforts.length > 0 ? efforts : undefined,
    privateTail: hasTools && hasTail ? "user" : undefined,
  };
  const warnings = [...contents].flatMap(([file, content]) =>
    privateLookingIn(content).map((suspect) => ({ file, ...suspect })),
  );
  return { entry, warnings };
}

function summaryOf(name: string, lesson: Lesson): string {
  const { samples, characters, toolCount, entry, doubts, warnings } = lesson;
  const skipped = samples.skipped > 0 ? ` ${samples.skipped} on other prompts were skipped.` : "";
  const suspects = warnings.map(
    ({ file, line, kind, text }) => `  ${file}:${line}: ${kind} ${JSON.stringify(text)}`,
  );
  const paragraphs = [
    `${samples.used} requests have ${characters} characters of system text and ${toolCount} tool${toolCount === 1 ? "" : "s"} in common.${skipped}`,
    ...doubts,
    ...(suspects.length > 0 ? [`These look private:\n${suspects.join("\n")}`] : []),
    "Nothing is registered. Any caller can tell whether it has guessed a public prompt, so read " +
      "the files first, and cut the text short of anything private. Then add this to the config, " +
      "with paths that start from the config's folder:",
    escapeVariables(dump({ publicPrompts: { [name]: entry } })).trimEnd(),
  ];
  return paragraphs.join("\n\n");
}
