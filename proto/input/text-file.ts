import { gunzipSync } from "node:zlib";
import { readBoundedSync } from "./bounded-read.ts";
import { InputError, messageOf, systemCodeOf } from "./input-error.ts";
import { decoderFor } from "./text-decoder.ts";

const DEFAULT_MAX_BYTES = 64 * 1024 * 1024;

const READ_FAILURES: Record<string, string> = {
  ENOENT: "no such file",
  EACCES: "permission denied",
  EISDIR: "this is a folder, not a file",
};

/** Reads text as editors save it: UTF-8 or UTF-16, with or without a byte-order mark or gzip. */
export function readTextFile(path: string, maxBytes: number = DEFAULT_MAX_BYTES): string {
  const bytes = readUnzipped(path, maxBytes);
  try {
    const text = decoderFor(bytes, { fatal: true }).decode(bytes);
    if (!text.includes("\0")) return text;
  } catch {
    // Reported below, like any other file that is not text.
  }
  throw new InputError(`${path}: this is not UTF-8 text; save it as UTF-8`);
}

/** For a file whose other lines must count if one is damaged. A bad byte becomes U+FFFD. */
export function readDamagedTextFile(path: string): string {
  const bytes = readUnzipped(path, DEFAULT_MAX_BYTES);
  return decoderFor(bytes, { fatal: false }).decode(bytes);
}

export function readJsonFile(path: string, maxBytes?: number): unknown {
  return parseJsonFile(path, readTextFile(path, maxBytes));
}

export function parseJsonFile(path: string, text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    // The parser's own message quotes the file, which may hold a secret.
    const position = /at position (\d+)/.exec(messageOf(error))?.[1];
    const line = position && `:${text.slice(0, Number(position)).split("\n").length}`;
    const problem = text.trim() === "" ? "the file is empty" : "not valid JSON, or cut short";
    throw new InputError(`${path}${line ?? ""}: ${problem}`);
  }
}

function readUnzipped(path: string, maxBytes: number): Buffer {
  try {
    const bytes = readBoundedSync(path, maxBytes);
    return isGzip(bytes) ? gunzipSync(bytes, { maxOutputLength: maxBytes }) : bytes;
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

export function isGzip(bytes: Buffer): boolean {
  return bytes[0] === 0x1f && bytes[1] === 0x8b;
}
