import { readdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { CALENDAR } from "../../core/calendar.ts";
import { Turns } from "../../core/turns.ts";
import type { Reading } from "../envelope.ts";
import { ifMissing, NO_FILE, readStamped, removeStale, writeStamped } from "../stamped-file.ts";
import {
  type Group,
  RECORDS_FORMAT,
  type RecordStore,
  type RecordWrite,
  type Room,
  startSweeps,
  type WriteOutcome,
} from "./record-store.ts";

const EXTENSION = ".json";
/** Looking at every file is slow, so eviction makes room for many records at once. */
const SHARE_KEPT = 0.9;

interface RecordFile {
  readonly path: string;
  readonly sizeBytes: number;
  readonly expiresAtMs: number;
}

/** A file for each record. Its time of modification is when it expires. */
export class FolderRecords implements RecordStore {
  readonly #root: string;
  readonly #additions = new Turns();
  #sweeps: NodeJS.Timeout | undefined;

  constructor(folder: string) {
    this.#root = join(folder, `records-v${RECORDS_FORMAT}`);
  }

  async get(group: Group, id: string): Promise<Reading> {
    this.#sweeps ??= startSweeps(() => this.sweep());
    return (await readStamped(this.#pathOf(group, id))) as Reading;
  }

  put(group: Group, id: string, write: RecordWrite): Promise<WriteOutcome> {
    const { expectedHead, textFor, expiresAtMs, room } = write;
    const path = this.#pathOf(group, id);
    const replace = async (): Promise<WriteOutcome> =>
      (await writeStamped(path, expectedHead, textFor, new Date(expiresAtMs)))
        ? "written"
        : "conflict";
    if (expectedHead !== NO_FILE) return replace();

    const folder = this.#folderOf(group);
    return this.#additions.take(folder, async () =>
      (await makeRoom(folder, room, Buffer.byteLength(textFor("")))) ? replace() : "full",
    );
  }

  async ids(group: Group): Promise<string[]> {
    return (await namesIn(this.#folderOf(group))).map((name) => name.slice(0, -EXTENSION.length));
  }

  remove(group: Group, id: string): Promise<void> {
    return rm(this.#pathOf(group, id), { force: true });
  }

  /** Deletes what has expired, also where its owner never comes back. */
  async sweep(): Promise<void> {
    for (const kind of await readdir(this.#root)) {
      for (const owner of await readdir(join(this.#root, kind))) {
        await dropExpired(await filesIn(this.#folderOf({ kind, owner })));
      }
    }
  }

  close(): void {
    clearInterval(this.#sweeps);
  }

  #folderOf({ kind, owner }: Group): string {
    return join(this.#root, kind, owner);
  }

  #pathOf(group: Group, id: string): string {
    return join(this.#folderOf(group), id + EXTENSION);
  }
}

async function makeRoom(folder: string, room: Room, sizeBytes: number): Promise<boolean> {
  const { maxCount, maxBytes, whenFull } = room;
  if (maxBytes === undefined && (await namesIn(folder)).length < maxCount) return true;

  const fitsBytes = (files: readonly RecordFile[]): boolean =>
    files.reduce((sum, file) => sum + file.sizeBytes, sizeBytes) <= (maxBytes ?? Infinity);
  const all = await filesIn(folder);
  if (fitsBytes(all) && all.length < maxCount) return true;

  const files = await dropExpired(all);
  if (!fitsBytes(files)) return false;
  if (files.length < maxCount) return true;
  if (whenFull === "refuse") return false;
  files.sort((left, right) => right.expiresAtMs - left.expiresAtMs);
  for (const { path } of files.slice(maxCount * SHARE_KEPT)) await rm(path, { force: true });
  return true;
}

/** Returns the others. */
async function dropExpired(files: readonly RecordFile[]): Promise<RecordFile[]> {
  const nowMs = CALENDAR.nowMs();
  for (const { path, expiresAtMs } of files) {
    if (expiresAtMs <= nowMs) await removeStale(path, nowMs);
  }
  return files.filter(({ expiresAtMs }) => expiresAtMs > nowMs);
}

async function filesIn(folder: string): Promise<RecordFile[]> {
  const files: RecordFile[] = [];
  for (const name of await namesIn(folder)) {
    const path = join(folder, name);
    const stats = await stat(path).catch(ifMissing);
    if (stats) files.push({ path, sizeBytes: stats.size, expiresAtMs: stats.mtimeMs });
  }
  return files;
}

async function namesIn(folder: string): Promise<string[]> {
  const names = (await readdir(folder).catch(ifMissing)) ?? [];
  return names.filter((name) => name.endsWith(EXTENSION));
}
