import { randomUUID } from "node:crypto";
import { type BigIntStats, constants, statSync } from "node:fs";
import { type FileHandle, mkdir, open, rename, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { systemCodeOf } from "../../proto/input/input-error.ts";
import type { Reading } from "./envelope.ts";

const MAX_FILE_BYTES = 64 * 1024 * 1024;
/** A write takes milliseconds, so a lock this old was left by a process that died. */
const STALE_LOCK_MS = 2000;
export const NO_FILE = "none";
/** Opened in the usual way, a named pipe in the record's place would block for ever. */
const READ_WITHOUT_WAITING = constants.O_RDONLY | constants.O_NONBLOCK;

let hasBirthTimes: boolean | undefined;

/** Nothing if the file still has the head `knownHead`. */
export async function readStamped(path: string, knownHead?: string): Promise<Reading | undefined> {
  const file = await open(path, READ_WITHOUT_WAITING).catch(ifMissing);
  if (file === undefined) {
    return knownHead === NO_FILE ? undefined : { head: NO_FILE, stamp: "", text: undefined };
  }
  return closing(file, async () => {
    const stats = await file.stat({ bigint: true });
    if (headOf(stats) === knownHead) return undefined;
    const isReadable = stats.isFile() && stats.size <= MAX_FILE_BYTES;
    const text = isReadable ? await file.readFile("utf8") : "";
    return { head: headOf(stats), stamp: stampOf(stats), text };
  });
}

/**
 * Replaces the file if its head is still `expectedHead`. It changes whole or not at all, and is on
 * the disk before this resolves.
 */
export async function writeStamped(
  path: string,
  expectedHead: string,
  textFor: (stamp: string) => string,
  modified?: Date,
): Promise<boolean> {
  const lockPath = `${path}.lock`;
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  if (!(await tryLock(lockPath))) return false;
  try {
    // The draft is in the lock, so whoever breaks that takes the draft too, and the rename fails.
    const draftPath = join(lockPath, randomUUID());
    const draft = await open(draftPath, "wx", 0o600);
    const isDrafted = await closing(draft, async () => {
      const stats = await stat(path, { bigint: true }).catch(ifMissing);
      if ((stats ? headOf(stats) : NO_FILE) !== expectedHead) return false;
      await draft.writeFile(textFor(stampOf(await draft.stat({ bigint: true }))));
      if (modified) await draft.utimes(modified, modified);
      await draft.sync();
      return true;
    });
    if (!isDrafted) return false;
    await rename(draftPath, path);
    // Windows cannot open a folder, and needs no such step.
    const folder = await open(dirname(path)).catch(() => undefined);
    if (folder) await closing(folder, () => folder.sync().catch(() => {}));
    return true;
  } finally {
    await rm(lockPath, { recursive: true, force: true });
  }
}

/** Deletes a file that was last modified by `latestMs`, unless a write is replacing it or has done so. */
export async function removeStale(path: string, latestMs: number): Promise<void> {
  const lockPath = `${path}.lock`;
  if (!(await tryLock(lockPath))) return;
  try {
    const stats = await stat(path).catch(ifMissing);
    if (stats && stats.mtimeMs <= latestMs) await rm(path, { force: true });
  } finally {
    await rm(lockPath, { recursive: true, force: true });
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

function headOf({ ino, size, ctimeNs, mtimeNs }: BigIntStats): string {
  return `${ino} ${size} ${ctimeNs} ${mtimeNs}`;
}

/** No copy or restore keeps both the inode and the birth time, while a change of owner does. */
function stampOf({ ino, birthtimeNs }: BigIntStats): string {
  hasBirthTimes ??= systemHasBirthTimes();
  return hasBirthTimes ? `${ino} ${birthtimeNs}` : `${ino}`;
}

/** Without the system call for them, Node reports every file's last change as its birth. */
function systemHasBirthTimes(): boolean {
  return ["/", tmpdir(), process.execPath].some((path) => {
    const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
    return stats?.birthtimeNs !== stats?.ctimeNs;
  });
}

export function ifMissing(error: unknown): undefined {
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
