import { createPrivateKey, X509Certificate } from "node:crypto";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join, normalize, resolve } from "node:path";
import type { ZodType } from "zod";
import { checked } from "../input/checked.ts";
import { messageOf } from "../input/input-error.ts";
import { readJsonFile, readTextFile } from "../input/text-file.ts";
import { sha256Hex } from "../support/bearer-token.ts";
import { isHubName, TINY_SOURCE } from "../worker/settings.ts";
import { crossCheck } from "./cross-checks.ts";
import { type Issuer, isUrl } from "./issuers.ts";
import type { KeyEntry } from "./keys.ts";
import type { FileKeys } from "./keys-file.ts";
import { type KeyPath, type Mistake, mistakesOf } from "./mistake.ts";
import type { LoraModel, ModelEntry } from "./models.ts";
import { DEFAULT_POLICY, policySchema } from "./policies.ts";
import {
  messageListSchema,
  type PublicPromptEntry,
  passageListSchema,
  toolListSchema,
} from "./public-prompts.ts";
import { type ConfigFile, configSchema, isValkeyUrl, type TlsFiles } from "./schema.ts";

export interface PublicPromptConfig extends Omit<PublicPromptEntry, "file" | `${string}File`> {
  readonly name: string;
}

/** A checked config, with its paths absolute and its prompt files read. */
export interface Config extends Omit<ConfigFile, "publicPrompts" | "witness"> {
  /** Those in the config itself. Once the keys file is read, `keys` has its keys too. */
  readonly ownKeys: readonly KeyEntry[];
  /** Once the keys file is read. */
  readonly fileKeys?: FileKeys;
  readonly witness: string | false;
  readonly publicPrompts: readonly PublicPromptConfig[];
}

export type Checked = { readonly config: Config } | { readonly mistakes: readonly Mistake[] };

/** Checks a parsed config. Relative paths in it start from `folder`. */
export function checkConfig(input: unknown, folder: string): Checked {
  const parsed = configSchema.safeParse(input, { reportInput: true });
  if (!parsed.success) return { mistakes: parsed.error.issues.flatMap(mistakesOf) };

  const file = { ...parsed.data, ...withAdaptersApart(parsed.data.models) };
  const paths = new PathResolver(folder);
  const models = Object.entries(file.models).map(([name, model]) => [
    name,
    paths.model(name, model),
  ]);
  const state = isValkeyUrl(file.state) ? file.state : paths.absolute(file.state);
  const hasServers = Object.keys(file.mcpServers).length > 0;
  const config: Config = {
    ...file,
    state,
    ownKeys: file.keys,
    keysFile: file.keysFile && paths.absolute(file.keysFile),
    witness: file.witness !== false && paths.absolute(file.witness ?? defaultWitnessOf(file.state)),
    tls: paths.tls(file.tls, ["tls"]),
    admin: file.admin && { ...file.admin, tls: paths.tls(file.admin.tls, ["admin", "tls"]) },
    decisionLog: file.decisionLog && paths.absolute(file.decisionLog),
    issuers: Object.fromEntries(
      Object.entries(file.issuers).map(([name, issuer]) => [name, paths.issuer(name, issuer)]),
    ),
    trace: file.trace && { ...file.trace, file: paths.absolute(file.trace.file) },
    mcpServers: Object.fromEntries(
      Object.entries(file.mcpServers).map(([name, server]) => [
        name,
        paths.withCa(server, ["mcpServers", name]),
      ]),
    ),
    mcp: hasServers ? { ...file.mcp, lockFile: paths.absolute(file.mcp.lockFile) } : file.mcp,
    policies: policiesOf(file),
    models: Object.fromEntries(models),
    publicPrompts: Object.entries(file.publicPrompts).map((entry) => paths.prompt(...entry)),
  };
  const mistakes = [...crossCheck(file), ...paths.mistakes];
  return mistakes.length > 0 ? { mistakes } : { config };
}

function withAdaptersApart(
  entries: Record<string, ModelEntry | LoraModel>,
): Pick<ConfigFile, "models" | "adapters"> {
  const all = Object.entries(entries);
  const models = all.flatMap(([name, entry]) => (entry.engine === "lora" ? [] : [[name, entry]]));
  const adapters = all.flatMap(([name, entry]) => (entry.engine === "lora" ? [[name, entry]] : []));
  return { models: Object.fromEntries(models), adapters: Object.fromEntries(adapters) };
}

/** Each has its rate filled in, so that intersecting two never loses the default. */
function policiesOf({ policies, limits }: ConfigFile): ConfigFile["policies"] {
  const all = Object.entries({ [DEFAULT_POLICY]: policySchema.parse({}), ...policies });
  return Object.fromEntries(
    all.map(([name, policy]) => [name, { ...policy, rate: policy.rate ?? limits.keyRate }]),
  );
}

/** Configs in one folder may use different stores. A new password does not make a new store. */
function defaultWitnessOf(state: string): string {
  const url = isValkeyUrl(state) ? new URL(state) : undefined;
  const store = url ? url.host + url.pathname : normalize(state);
  return `kvfence-witness-${sha256Hex(store).slice(0, 8)}.json`;
}

export function absolutePathOf(path: string, folder: string): string {
  return /^~[/\\]/.test(path) ? join(homedir(), path.slice(2)) : resolve(folder, path);
}

function isKeyPair(cert: string, key: string): boolean {
  try {
    return new X509Certificate(cert).checkPrivateKey(createPrivateKey(key));
  } catch {
    return false;
  }
}

/** Follows the paths in a config, and notes those that lead nowhere. */
class PathResolver {
  readonly mistakes: Mistake[] = [];
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  absolute(path: string): string {
    return absolutePathOf(path, this.#folder);
  }

  model(name: string, model: ModelEntry): ModelEntry {
    if (model.engine === "embedded") {
      return { ...model, source: this.#source(model.source, ["models", name, "source"]) };
    }
    const entry = this.withCa(model, ["models", name]);
    if (entry.engine === "worker" || entry.pickerCaFile === undefined) return entry;
    this.#read(entry.pickerCaFile, ["models", name, "pickerCaFile"]);
    return { ...entry, pickerCaFile: this.absolute(entry.pickerCaFile) };
  }

  withCa<Entry extends { caFile?: string }>(entry: Entry, path: KeyPath): Entry {
    if (entry.caFile === undefined) return entry;
    this.#read(entry.caFile, [...path, "caFile"]);
    return { ...entry, caFile: this.absolute(entry.caFile) };
  }

  tls(files: TlsFiles | undefined, path: KeyPath): TlsFiles | undefined {
    if (files === undefined) return undefined;
    const cert = this.#read(files.certFile, [...path, "certFile"]);
    const key = this.#read(files.keyFile, [...path, "keyFile"]);
    if (cert !== undefined && key !== undefined && !isKeyPair(cert, key)) {
      this.mistakes.push({ path, message: "expected a PEM certificate and its unencrypted key" });
    }
    return { certFile: this.absolute(files.certFile), keyFile: this.absolute(files.keyFile) };
  }

  issuer(name: string, issuer: Issuer): Issuer {
    if (isUrl(issuer.jwks)) return issuer;
    this.#read(issuer.jwks, ["issuers", name, "jwks"]);
    return { ...issuer, jwks: this.absolute(issuer.jwks) };
  }

  prompt(
    name: string,
    {
      text,
      file,
      toolsFile,
      messagesFile,
      passagesFile,
      promptFile,
      ...settings
    }: PublicPromptEntry,
  ): PublicPromptConfig {
    const path = ["publicPrompts", name, file === undefined ? "text" : "file"];
    // Editors add a final line break that clients do not send. A match is a prefix, so a shorter
    // text still matches clients that do.
    const trimmed = (file === undefined ? text : this.#read(file, path))?.trimEnd();
    if (trimmed === "") this.mistakes.push({ path, message: "the prompt is empty" });
    if (toolsFile !== undefined) {
      settings.tools = this.#json(toolListSchema, toolsFile, ["publicPrompts", name, "toolsFile"]);
    }
    if (messagesFile !== undefined) {
      const key = ["publicPrompts", name, "messagesFile"];
      settings.messages = this.#json(messageListSchema, messagesFile, key);
    }
    if (passagesFile !== undefined) {
      const key = ["publicPrompts", name, "passagesFile"];
      settings.passages = this.#json(passageListSchema, passagesFile, key);
    }
    if (promptFile !== undefined) {
      const key = ["publicPrompts", name, "promptFile"];
      settings.prompt = this.#read(promptFile, key)?.trimEnd();
      if (settings.prompt === "") this.mistakes.push({ path: key, message: "the prompt is empty" });
    }
    return { name, text: trimmed, ...settings };
  }

  #json<Value>(schema: ZodType<Value>, file: string, path: KeyPath): Value | undefined {
    try {
      return checked(schema, readJsonFile(this.absolute(file)), file);
    } catch (error) {
      this.mistakes.push({ path, message: messageOf(error) });
      return undefined;
    }
  }

  #source(source: string, path: KeyPath): string {
    if (source === TINY_SOURCE) return source;
    if (existsSync(this.absolute(source))) return this.absolute(source);
    if (!isHubName(source)) {
      const message = "expected a folder that exists, a hub name such as owner/model, or tiny";
      this.mistakes.push({ path, message });
    }
    return source;
  }

  #read(file: string, path: KeyPath): string | undefined {
    try {
      return readTextFile(this.absolute(file));
    } catch (error) {
      this.mistakes.push({ path, message: messageOf(error) });
      return undefined;
    }
  }
}
