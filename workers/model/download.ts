// `@huggingface/hub` cannot stand in for this: its download neither resumes nor checks the checksum,
// shows no progress, and writes the hub's own layout of links in place of our cache's.
import { createHash } from "node:crypto";
import { constants, createReadStream, existsSync } from "node:fs";
import { type FileHandle, open, rename, rm } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { Response } from "undici";
import { messageOf, systemCodeOf } from "../../proto/input/input-error.ts";

export interface RemoteFile {
  readonly sizeBytes?: number;
  /** The hub names large files by SHA-256, and small ones by their git blob hash. */
  readonly etag: string;
  get(headers: Record<string, string>): Promise<Response>;
}

export type OnProgress = (receivedBytes: number) => void;

/** Counted since the last attempt that made progress. */
const MAX_FRUITLESS_ATTEMPTS = 3;
const MAX_ATTEMPTS = 50;
const RETRY_DELAY_MS = 500;
const MAX_UNSIZED_BYTES = 256 * 1024 * 1024;

/**
 * Downloads to `path`, which appears only when whole. An interrupted download continues from its
 * partial file. Two processes may share one: both write the same bytes at the same offsets.
 */
export async function download(
  remote: RemoteFile,
  path: string,
  onProgress: OnProgress,
): Promise<void> {
  const partialPath = `${path}.partial`;
  const file = await open(partialPath, constants.O_RDWR | constants.O_CREAT);
  try {
    await fillWithRetries(file, remote, onProgress);
    if (!(await matchesEtag(file, remote.etag))) {
      await rm(partialPath, { force: true });
      throw new Error("its checksum is wrong, so it was discarded");
    }
  } finally {
    await file.close();
  }
  await rename(partialPath, path).catch((error) => {
    if (!existsSync(path)) throw error;
  });
}

async function fillWithRetries(
  file: FileHandle,
  remote: RemoteFile,
  onProgress: OnProgress,
): Promise<void> {
  let fruitlessAttempts = 0;
  for (let attempt = 1; ; attempt++) {
    const { size: heldBytes } = await file.stat();
    if (heldBytes >= (remote.sizeBytes ?? Number.POSITIVE_INFINITY)) return;
    try {
      return await fill(file, heldBytes, remote, onProgress);
    } catch (error) {
      fruitlessAttempts = (await file.stat()).size > heldBytes ? 0 : fruitlessAttempts + 1;
      const isHopeless = fruitlessAttempts >= MAX_FRUITLESS_ATTEMPTS || attempt >= MAX_ATTEMPTS;
      if (isHopeless || systemCodeOf(error) === "ENOSPC") {
        throw new Error(`${messageOf(error)}; the next start continues from here`);
      }
      await sleep(RETRY_DELAY_MS * fruitlessAttempts);
    }
  }
}

async function fill(
  file: FileHandle,
  heldBytes: number,
  remote: RemoteFile,
  onProgress: OnProgress,
): Promise<void> {
  const canResume = heldBytes > 0 && remote.sizeBytes !== undefined;
  const response = await remote.get(canResume ? { range: `bytes=${heldBytes}-` } : {});
  if (!response.ok || response.body === null) {
    await response.body?.cancel();
    throw new Error(`the hub answered ${response.status}`);
  }
  let position = response.status === 206 ? heldBytes : 0;
  for await (const chunk of response.body as AsyncIterable<Uint8Array>) {
    if (position + chunk.length > (remote.sizeBytes ?? MAX_UNSIZED_BYTES)) {
      throw new Error("the hub sent more than the file's size");
    }
    await file.write(chunk, 0, chunk.length, position);
    position += chunk.length;
    onProgress(position);
  }
  if (position < (remote.sizeBytes ?? 0)) throw new Error("the connection ended early");
}

async function matchesEtag(file: FileHandle, etag: string): Promise<boolean> {
  const isSha256 = /^[0-9a-f]{64}$/.test(etag);
  const isGitBlobHash = /^[0-9a-f]{40}$/.test(etag);
  if (!isSha256 && !isGitBlobHash) return true;

  const hash = createHash(isSha256 ? "sha256" : "sha1");
  if (isGitBlobHash) hash.update(`blob ${(await file.stat()).size}\0`);
  for await (const chunk of createReadStream("", { fd: file.fd, start: 0, autoClose: false })) {
    hash.update(chunk);
  }
  return hash.digest("hex") === etag;
}
