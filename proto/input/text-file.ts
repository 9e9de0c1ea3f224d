import { isUtf8 } from "node:buffer";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { readBytes } from "./file-bytes.ts";
import { InputError, messageOf } from "./input-error.ts";

const DEFAULT_MAX_BYTES = 64 * 1024 * 1024;

/** The web's standard decoding: UTF-8, or what a byte-order mark names. A bad byte becomes U+FFFD. */
export const decodeText: (bytes: Uint8Array) => string = legacyHookDecode;

/** Reads text as editors save it, and refuses anything else. */
export function readTextFile(path: string, maxBytes: number = DEFAULT_MAX_BYTES): string {
  const bytes = readBytes(path, maxBytes);
  const text = decodeText(bytes);
  // Sound text may have U+FFFD too, as many a tokenizer's vocabulary does.
  if (text.includes("\0") || (text.includes("\ufffd") && !isUtf8(bytes))) {
    throw new InputError(`${path}: this is not UTF-8 text; save it as UTF-8`);
  }
  return text;
}

/** For a file whose other lines must count if one is damaged. */
export function readDamagedTextFile(path: string): string {
  return decodeText(readBytes(path, DEFAULT_MAX_BYTES));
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
