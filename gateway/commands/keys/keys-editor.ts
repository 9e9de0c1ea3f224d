import {
  closeSync,
  existsSync,
  fchmodSync,
  fchownSync,
  fsyncSync,
  openSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { type Document, isSeq, type YAMLSeq } from "yaml";
import type { KeyEntry, KeyRules } from "../../../proto/config/keys.ts";
import { keyRulesOf, keysIn } from "../../../proto/config/keys-file.ts";
import { loadWithoutKeysFile } from "../../../proto/config/load.ts";
import { YamlFile } from "../../../proto/config/yaml-file.ts";
import { InputError, systemCodeOf } from "../../../proto/input/input-error.ts";
import { readTextFile } from "../../../proto/input/text-file.ts";

const LOCK_WAIT_MS = 30_000;
const LOCK_POLL_MS = 50;
const OWNER_ONLY = 0o600;

export interface FileFlags {
  readonly config?: string;
  readonly file?: string;
  readonly json?: boolean;
}

export interface KeysTarget {
  readonly path: string | undefined;
  readonly rules: KeyRules;
}

/** `keys` are the checked forms of the list's items. */
type Edit<Result> = (list: YAMLSeq, keys: readonly KeyEntry[], document: Document) => Result;

export function targetOf({ config, file }: FileFlags): KeysTarget {
  if (config === undefined) {
    return { path: file, rules: { policyNames: undefined, adminKey: undefined, otherKeys: [] } };
  }
  const loaded = loadWithoutKeysFile(config);
  return { path: loaded.keysFile, rules: keyRulesOf(loaded) };
}

/** Changes the file whole or not at all, and only into one that a gateway would take. */
export async function editKeysFile<Result>(
  { path: givenPath, rules }: KeysTarget,
  edit: Edit<Result>,
): Promise<Result> {
  if (givenPath === undefined)
    throw new InputError("give --file, or a --config that has a keysFile");
  const path = existsSync(givenPath) ? realpathSync(givenPath) : givenPath;
  // The draft is the lock too, so that two commands cannot lose each other's change.
  const draftPath = `${path}.lock`;
  const draft = await createAlone(draftPath);
  try {
    const before = existsSync(path) ? readTextFile(path) : "";
    const file = new YamlFile(givenPath, before);
    const { document } = file;
    document.contents ??= document.createNode([]);
    const keys = keysIn(file, rules, process.env);
    if (!isSeq(document.contents)) throw new Error("a checked keys file is a list");
    const result = edit(document.contents, keys, document);

    const after = textOf(document, givenPath, before);
    keysIn(new YamlFile(givenPath, after), rules, process.env);
    writeFileSync(draft, after);
    copyAccess(path, draft);
    fsyncSync(draft);
    renameSync(draftPath, path);
    return result;
  } catch (error) {
    rmSync(draftPath, { force: true });
    throw error;
  } finally {
    closeSync(draft);
  }
}

async function createAlone(path: string): Promise<number> {
  const endMs = performance.now() + LOCK_WAIT_MS;
  while (performance.now() < endMs) {
    try {
      return openSync(path, "wx", OWNER_ONLY);
    } catch (error) {
      const code = systemCodeOf(error);
      if (code !== "EEXIST") throw new InputError(`${path} cannot be written (${code})`);
      await sleep(LOCK_POLL_MS);
    }
  }
  throw new Error(`${path} exists; delete it if no other kvfence keys command is running`);
}

function textOf(document: Document, path: string, before: string): string {
  const text = path.endsWith(".json")
    ? `${JSON.stringify(document.toJS(), null, 2)}\n`
    : document.toString({ lineWidth: 0 });
  return before.includes("\r\n") ? text.replaceAll("\n", "\r\n") : text;
}

/** The gateway may run as another user, and must still be able to read the file. */
function copyAccess(path: string, draft: number): void {
  const old = statSync(path, { throwIfNoEntry: false });
  if (old === undefined) return;
  fchmodSync(draft, old.mode);
  try {
    fchownSync(draft, old.uid, old.gid);
  } catch {
    // Only root can give a file away, but any member of its group can keep that.
    fchownSync(draft, -1, old.gid);
  }
}
