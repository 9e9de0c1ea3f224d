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
import { type KeyRules, NO_RULES } from "../../../proto/config/keys.ts";
import { KeysReader, type KeysReading, keyRulesOf } from "../../../proto/config/keys-file.ts";
import { loadWithoutKeysFile } from "../../../proto/config/load.ts";
import { InputError, systemCodeOf } from "../../../proto/input/input-error.ts";
import { readTextFile } from "../../../proto/input/text-file.ts";
import { printable } from "../../../proto/report/printable.ts";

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

export type Reread = (text: string) => KeysReading;

/** Gives the file's new text, or throws. */
type Edit = (text: string, reading: KeysReading, reread: Reread) => string;

export function targetOf({ config, file }: FileFlags): KeysTarget {
  if (config === undefined) return { path: file, rules: NO_RULES };
  const loaded = loadWithoutKeysFile(config);
  return { path: loaded.keysFile, rules: keyRulesOf(loaded) };
}

/** Changes the file whole or not at all. Mistakes in other entries stay, and are pointed out. */
export async function editKeysFile(
  { path: givenPath, rules }: KeysTarget,
  edit: Edit,
): Promise<KeysReading> {
  if (givenPath === undefined)
    throw new InputError("give --file, or a --config that has a keysFile");
  const path = existsSync(givenPath) ? realpathSync(givenPath) : givenPath;
  // The draft is the lock too, so that two commands cannot lose each other's change.
  const draftPath = `${path}.lock`;
  const draft = await createAlone(draftPath);
  try {
    const before = existsSync(path) ? readTextFile(path) : "";
    const reader = new KeysReader(process.env);
    const reread: Reread = (text) => reader.read(givenPath, text, rules);
    const after = edit(before, reread(before), reread);
    const reading = reread(after);
    writeFileSync(draft, after);
    copyAccess(path, draft);
    fsyncSync(draft);
    renameSync(draftPath, path);
    reportMistakes(reading.mistakes);
    return reading;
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

export function reportMistakes(mistakes: readonly string[]): void {
  if (mistakes.length === 0) return;
  console.error("The keys file has mistakes. A gateway leaves out the entries that have them:");
  console.error(printable(mistakes.join("\n")));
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
