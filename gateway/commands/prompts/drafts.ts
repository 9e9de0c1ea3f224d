import { InputError } from "../../../proto/input/input-error.ts";
import { messageBody, toolBody } from "../../engines/http/wire/request/request-body.ts";
import type { CommonPrompt } from "./common-prompt.ts";

/** Each is added to the prompt's name. */
export const ENDINGS = {
  publicPrompt: {
    file: ".txt",
    toolsFile: ".tools.json",
    messagesFile: ".messages.json",
    passagesFile: ".passages.json",
  },
  prefix: { body: ".json" },
} as const;

/** What there is to register, for someone to read first. */
export interface Draft {
  /** By path. */
  readonly files: ReadonlyMap<string, string>;
  /** For `publicPrompts`. */
  readonly entry?: object;
  /** The file with a body for `PUT /v1/prefixes/NAME`. */
  readonly bodyFile?: string;
}

export function publicPromptDraft(prompt: CommonPrompt, stem: string): Draft {
  const { kind, text, tools, turns, passages, efforts, hasTail } = prompt;
  const files = new Map<string, string>();
  function fileOf(key: keyof typeof ENDINGS.publicPrompt, content: string | readonly unknown[]) {
    if (content.length === 0) return undefined;
    const path = stem + ENDINGS.publicPrompt[key];
    files.set(path, typeof content === "string" ? content : JSON.stringify(content, null, 2));
    return path;
  }
  if (kind === "text") return { entry: { promptFile: fileOf("file", text) }, files };
  const entry = {
    file: fileOf("file", text),
    toolsFile: fileOf("toolsFile", tools.map(toolBody)),
    messagesFile: fileOf(
      "messagesFile",
      turns.map((message) => messageBody(message)),
    ),
    passagesFile: fileOf("passagesFile", passages),
    efforts: efforts.length > 0 ? efforts : undefined,
    privateTail: (tools.length > 0 && hasTail) || passages.length > 0 ? "user" : undefined,
  };
  return { entry, files };
}

export function prefixDraft(prompt: CommonPrompt, stem: string): Draft {
  const { kind, text, tools, turns, efforts, samples } = prompt;
  const [model, otherModel] = new Set(samples.map((sample) => sample.model));
  if (otherModel !== undefined) {
    throw new InputError("a prefix is for one model, and these requests name several");
  }
  const system = text === "" ? [] : [{ role: "system", content: text } as const];
  const chat = {
    messages: [...system, ...turns].map((message) => messageBody(message)),
    tools: tools.length > 0 ? tools.map(toolBody) : undefined,
    reasoning_effort: efforts.length === 1 ? efforts[0] : undefined,
  };
  const body = { model, ...(kind === "text" ? { prompt: text } : chat) };
  const bodyFile = stem + ENDINGS.prefix.body;
  return { bodyFile, files: new Map([[bodyFile, JSON.stringify(body, null, 2)]]) };
}
