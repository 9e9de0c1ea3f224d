import { existsSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import type { Response } from "undici";
import { DEFAULT_REVISION, HubClient, NOT_OFFERED_STATUSES } from "../../proto/hub/hub-client.ts";
import { InputError, messageOf } from "../../proto/input/input-error.ts";
import { readTextFile } from "../../proto/input/text-file.ts";
import { readArchitecture } from "./architecture.ts";
import { download } from "./download.ts";
import { progressLine } from "./progress.ts";
import { WEIGHTS_INDEX_FILE, weightFileNames } from "./safetensors.ts";

const OPTIONAL_FILES = [
  "tokenizer_config.json",
  "generation_config.json",
  "chat_template.jinja",
  WEIGHTS_INDEX_FILE,
];
const COMMIT = /^[0-9a-f]{40}$/;
/** `//host/path` names another host, which must not get the token. */
const PATH_ONLY = /^\/(?![/\\])/;
const TINY_HINT =
  "To start with no download, use the built-in test model: kvfence serve --source tiny " +
  "(in a clone, npm start -- --source tiny; in a config file, source: tiny).";

/**
 * The local folder of `owner/model` or `owner/model@revision`, downloading it first if need be.
 * Once that is whole in the cache, the hub is not asked again.
 */
export async function hubFolder(source: string, env: NodeJS.ProcessEnv): Promise<string> {
  const [name = source, revision = DEFAULT_REVISION] = source.split("@");
  const cacheFolder =
    env.KVFENCE_CACHE || join(env.XDG_CACHE_HOME || join(homedir(), ".cache"), "kvfence");
  const modelFolder = join(cacheFolder, "models-v1", name.replace("/", "--"));
  const cached = cachedCommit(modelFolder, revision);
  if (cached !== undefined) return join(modelFolder, cached);

  const repository = new HubRepository(name, env);
  try {
    const commit = await repository.downloadInto(modelFolder, revision);
    // A pointer cut short by a crash is not a commit, and is written again at the next start.
    await writeFile(pointerPath(modelFolder, revision), commit);
    return join(modelFolder, commit);
  } catch (error) {
    if (error instanceof InputError) throw error;
    throw new Error(`${source} could not be downloaded: ${messageOf(error)}.\n${TINY_HINT}`);
  } finally {
    await repository.close();
  }
}

/** The file that names a revision's commit, once all of that commit is downloaded. */
function pointerPath(modelFolder: string, revision: string): string {
  const suffix = revision === DEFAULT_REVISION ? "" : `@${encodeURIComponent(revision)}`;
  return join(modelFolder, `complete${suffix}`);
}

function cachedCommit(modelFolder: string, revision: string): string | undefined {
  const commitOf = (pointed: string): string | undefined => {
    try {
      const commit = readTextFile(pointerPath(modelFolder, pointed));
      return COMMIT.test(commit) && existsSync(join(modelFolder, commit)) ? commit : undefined;
    } catch {
      return undefined;
    }
  };
  // Pinning the commit that is already in use needs no download.
  return commitOf(DEFAULT_REVISION) === revision ? revision : commitOf(revision);
}

class HubRepository {
  readonly #name: string;
  readonly #hub: HubClient;

  constructor(name: string, env: NodeJS.ProcessEnv) {
    this.#name = name;
    this.#hub = new HubClient(name, env);
  }

  /** Fetches a revision's files into a subfolder named after its commit, and returns that name. */
  async downloadInto(modelFolder: string, revision: string): Promise<string> {
    const commit = await this.#commitOf(revision);
    const folder = join(modelFolder, commit);
    await mkdir(folder, { recursive: true });

    await this.#fetchRequired(commit, "config.json", folder);
    // Refuses an unsupported architecture before its weights are fetched.
    readArchitecture(folder);
    for (const fileName of OPTIONAL_FILES) await this.#fetchIfPresent(commit, fileName, folder);
    for (const fileName of ["tokenizer.json", ...weightFileNames(folder)]) {
      await this.#fetchRequired(commit, fileName, folder);
    }
    return commit;
  }

  close(): Promise<void> {
    return this.#hub.close();
  }

  async #commitOf(revision: string): Promise<string> {
    const head = await this.#hub.despiteExpiredLogin(() => this.#head(revision, "config.json"));
    const commit = head?.get("x-repo-commit") ?? "";
    if (COMMIT.test(commit) && (commit === revision || !COMMIT.test(revision))) return commit;
    const pin = revision === DEFAULT_REVISION ? "" : `@${revision}`;
    throw new InputError(
      `${this.#name}${pin} is neither a local folder nor a model that the hub will serve. ` +
        `Check the name${pin && " and the revision"}; a gated or private model needs HF_TOKEN, ` +
        `or a fresh \`hf auth login\`.\n${TINY_HINT}`,
    );
  }

  async #fetchRequired(commit: string, fileName: string, folder: string): Promise<void> {
    if (await this.#fetchIfPresent(commit, fileName, folder)) return;
    throw new InputError(`${this.#name} has no ${fileName}, which the worker needs`);
  }

  async #fetchIfPresent(commit: string, fileName: string, folder: string): Promise<boolean> {
    const path = join(folder, fileName);
    if (existsSync(path)) return true;
    const head = await this.#head(commit, fileName);
    if (head === undefined) return false;

    const size = head.get("x-linked-size") ?? head.get("content-length");
    const remote = {
      sizeBytes: size === null ? undefined : Number(size),
      etag: (head.get("x-linked-etag") ?? head.get("etag") ?? "").replace(/^W\/|"/g, ""),
      get: (headers: Record<string, string>) =>
        this.#hub.send(this.#hub.urlOf(commit, fileName), headers),
    };
    await download(remote, path, progressLine(`${this.#name} ${fileName}`, remote.sizeBytes));
    return true;
  }

  /** A file's headers, or nothing if the hub does not offer it. */
  async #head(revision: string, fileName: string): Promise<Response["headers"] | undefined> {
    const init = { method: "HEAD", redirect: "manual" } as const;
    let url = this.#hub.urlOf(revision, fileName);
    let response = await this.#hub.send(url, {}, init);
    // A redirect to storage carries the file's facts. One within the hub must be followed.
    for (let hops = 0; hops < 3 && PATH_ONLY.test(response.headers.get("location") ?? ""); hops++) {
      url = new URL(response.headers.get("location") ?? "", url).href;
      response = await this.#hub.send(url, {}, init);
    }
    if (NOT_OFFERED_STATUSES.includes(response.status)) return undefined;
    if (response.status >= 400) throw new Error(`the hub answered ${response.status}`);
    return response.headers;
  }
}
