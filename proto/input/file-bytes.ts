// A file's bytes, whole or as a stream. Either way, gzip is unpacked.
import { spawnSync } from "node:child_process";
import {
  accessSync,
  closeSync,
  constants,
  createReadStream,
  lstatSync,
  openSync,
  readSync,
} from "node:fs";
import { stat } from "node:fs/promises";
import { pipeline } from "node:stream";
import { createGunzip, gunzipSync } from "node:zlib";
import { InputError, messageOf, systemCodeOf } from "./input-error.ts";

const CHUNK_BYTES = 64 * 1024;
/** Opening a named pipe blocks until it has a writer. Unlike this process, a shell can be ended then. */
const CAT_OR_GIVE_UP = '(sleep 5; kill $$) >&- 2>&- & exec < "$0"; kill $!; exec cat';

const READ_FAILURES: Record<string, string> = {
  ENOENT: "no such file",
  EACCES: "permission denied",
  EISDIR: "this is a folder, not a file",
};

export type Progress = (readBytes: number, sizeBytes: number) => void;

/** Reads a file, a pipe or a device. */
export function readBytes(path: string, maxBytes: number): Buffer {
  try {
    const read = lstatSync(path).isFIFO() ? readNamedPipe : readUntilOver;
    const bytes = read(path, maxBytes);
    if (bytes.length > maxBytes) throw new Error(`larger than ${maxBytes} bytes`);
    return isGzip(bytes) ? gunzipSync(bytes, { maxOutputLength: maxBytes }) : bytes;
  } catch (error) {
    throw unreadable(path, error);
  }
}

/** Streams a file of any size. */
export async function* chunksOf(path: string, onProgress?: Progress): AsyncGenerator<Buffer> {
  try {
    const facts = await stat(path);
    if (!facts.isFile()) throw new Error("expected a file, not a folder or a pipe");
    const isCompressed = isGzip(readUntilOver(path, 1));
    const file = createReadStream(path);
    for await (const chunk of isCompressed ? pipeline(file, createGunzip(), () => {}) : file) {
      yield chunk;
      onProgress?.(file.bytesRead, facts.size);
    }
  } catch (error) {
    throw unreadable(path, error);
  }
}

export function unreadable(path: string, error: unknown): InputError {
  const code = systemCodeOf(error) ?? "";
  const reason = code.startsWith("Z_")
    ? "the gzip data is damaged or cut short"
    : READ_FAILURES[code];
  return new InputError(`${path}: ${reason ?? messageOf(error)}`);
}

function isGzip(bytes: Buffer): boolean {
  return bytes[0] === 0x1f && bytes[1] === 0x8b;
}

/** Stops once it has more than `maxBytes`. They are counted as they come, as only a file has a size. */
function readUntilOver(path: string, maxBytes: number): Buffer {
  const file = openSync(path, "r");
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  const chunks: Buffer[] = [];
  try {
    for (let sizeBytes = 0; sizeBytes <= maxBytes; ) {
      const count = readSync(file, buffer);
      if (count === 0) break;
      chunks.push(Buffer.from(buffer.subarray(0, count)));
      sizeBytes += count;
    }
    return Buffer.concat(chunks);
  } finally {
    closeSync(file);
  }
}

function readNamedPipe(path: string, maxBytes: number): Buffer {
  accessSync(path, constants.R_OK);
  const cat = spawnSync("/bin/sh", ["-c", CAT_OR_GIVE_UP, path], { maxBuffer: maxBytes });
  if (cat.status === 0 || systemCodeOf(cat.error) === "ENOBUFS") return cat.stdout;
  throw cat.error ?? new Error("nothing writes to this pipe");
}
