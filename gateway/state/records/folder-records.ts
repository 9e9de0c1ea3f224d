import { readdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { Turns } from "../../core/turns.ts";
import type { Reading } from "../envelope.ts";
import { ifMissing, NO_FILE, readStamped, writeStamped } from "../stamped-file.ts";
import {
  type Group,
  RECORDS_FORMAT,
  type RecordStore,
  type RecordWrite,
  type Room,
  type WriteOutcome,
} from "./record-store.ts";

const EXTENSION = ".json";
const SWEEP_INTERVAL_MS = 10 * 60_000;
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
    this.#sweeps ??= setInterval(() => this.sweep().catch(() => {}), SWEEP_INTERVAL_MS).unref();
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
        await unexpiredIn(this.#folderOf({ kind, owner }));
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

  const files = await unexpiredIn(folder);
  const heldBytes = files.reduce((sum, file) => sum + file.sizeBytes, 0);
  if (heldBytes + sizeBytes > (maxBytes ?? Infinity)) return false;
  if (files.length < maxCount) return true;
  if (whenFull === "refuse") return false;
  files.sort((left, right) => right.expiresAtMs - left.expiresAtMs);
  for (const { path } of files.slice(maxCount * SHARE_KEPT)) await rm(path, { force: true });
  return true;
}

/** Deletes the others. */
async function unexpiredIn(folder: string): Promise<RecordFile[]> {
  const files: RecordFile[] = [];
  for (const name of await namesIn(folder)) {
    const path = join(folder, name);
    const stats = await stat(path).catch(ifMissing);
    if (stats === undefined) continue;
    if (stats.mtimeMs <= Date.now()) await rm(path, { force: true });
    else files.push({ path, sizeBytes: stats.size, expiresAtMs: stats.mtimeMs });
  }
  return files;
}

async function namesIn(folder: string): Promise<string[]> {
  const names = (await readdir(folder).catch(ifMissing)) ?? [];
  return names.filter((name) => name.endsWith(EXTENSION));
}
