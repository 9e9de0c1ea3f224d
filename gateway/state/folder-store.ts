import { type BigIntStats, constants, existsSync, statSync } from "node:fs";
import { access, type FileHandle, mkdir, open, rename, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { systemCodeOf } from "../../proto/input/input-error.ts";
import { FolderUsage } from "./folder-usage.ts";
import type { Reading, Store } from "./store.ts";

const REVOCATIONS_FILE = "revocations.json";
const MAX_FILE_BYTES = 64 * 1024 * 1024;
/** A write takes milliseconds, so a lock this old was left by a process that died. */
const STALE_LOCK_MS = 2000;
const NO_FILE = "none";
/** Opened in the usual way, a named pipe in the record's place would block for ever. */
const READ_WITHOUT_WAITING = constants.O_RDONLY | constants.O_NONBLOCK;

/** A file in the state folder. Gateways on one machine can share it. */
export class FolderStore implements Store {
  readonly isDurable = true;
  readonly usage: FolderUsage;
  readonly #folder: string;
  readonly #path: string;
  readonly #hasBirthTimes = systemHasBirthTimes();

  constructor(folder: string) {
    this.usage = new FolderUsage(folder);
    this.#folder = folder;
    this.#path = join(folder, REVOCATIONS_FILE);
  }

  /** It has a record, or can be given one. */
  async isUsable(): Promise<boolean> {
    if (existsSync(this.#path)) return true;
    try {
      await mkdir(this.#folder, { recursive: true, mode: 0o700 });
      await access(this.#folder, constants.W_OK);
      return true;
    } catch {
      return false;
    }
  }

  async read(knownHead: string | undefined): Promise<Reading | undefined> {
    const file = await open(this.#path, READ_WITHOUT_WAITING).catch(ifMissing);
    if (file === undefined) {
      return knownHead === NO_FILE ? undefined : { head: NO_FILE, stamp: "", text: undefined };
    }
    return closing(file, async () => {
      const stats = await file.stat({ bigint: true });
      if (headOf(stats) === knownHead) return undefined;
      const isReadable = stats.isFile() && stats.size <= MAX_FILE_BYTES;
      const text = isReadable ? await file.readFile("utf8") : "";
      return { head: headOf(stats), stamp: stampOf(stats, this.#hasBirthTimes), text };
    });
  }

  async write(expectedHead: string, textFor: (stamp: string) => string): Promise<boolean> {
    const lockPath = `${this.#path}.lock`;
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    if (!(await tryLock(lockPath))) return false;
    try {
      const stats = await stat(this.#path, { bigint: true }).catch(ifMissing);
      if ((stats ? headOf(stats) : NO_FILE) !== expectedHead) return false;
      await this.#replace(join(lockPath, "draft"), textFor);
      return true;
    } finally {
      await rm(lockPath, { recursive: true, force: true });
    }
  }

  close(): void {}

  /** The file changes whole or not at all, and is on the disk before this resolves. */
  async #replace(draftPath: string, textFor: (stamp: string) => string): Promise<void> {
    const draft = await open(draftPath, "wx", 0o600);
    await closing(draft, async () => {
      const stamp = stampOf(await draft.stat({ bigint: true }), this.#hasBirthTimes);
      await draft.writeFile(textFor(stamp));
      await draft.sync();
    });
    await rename(draftPath, this.#path);
    // Windows cannot open a folder, and needs no such step.
    const folder = await open(this.#folder).catch(() => undefined);
    if (folder) await closing(folder, () => folder.sync().catch(() => {}));
  }
}

async function tryLock(path: string): Promise<boolean> {
  try {
    await mkdir(path);
    return true;
  } catch (error) {
    if (systemCodeOf(error) !== "EEXIST") throw error;
    const lock = await stat(path).catch(ifMissing);
    if (lock && Math.abs(Date.now() - lock.mtimeMs) > STALE_LOCK_MS) {
      await rm(path, { recursive: true, force: true });
    }
    return false;
  }
}

function headOf({ ino, size, ctimeNs }: BigIntStats): string {
  return `${ino} ${size} ${ctimeNs}`;
}

/** No copy or restore keeps both the inode and the birth time, while a change of owner does. */
function stampOf({ ino, birthtimeNs }: BigIntStats, hasBirthTimes: boolean): string {
  return hasBirthTimes ? `${ino} ${birthtimeNs}` : `${ino}`;
}

/** Without the system call for them, Node reports every file's last change as its birth. */
function systemHasBirthTimes(): boolean {
  return ["/", tmpdir(), process.execPath].some((path) => {
    const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
    return stats?.birthtimeNs !== stats?.ctimeNs;
  });
}

function ifMissing(error: unknown): undefined {
  if (["ENOENT", "ENOTDIR"].includes(systemCodeOf(error) ?? "")) return undefined;
  throw error;
}

async function closing<Result>(file: FileHandle, use: () => Promise<Result>): Promise<Result> {
  try {
    return await use();
  } finally {
    await file.close();
  }
}
