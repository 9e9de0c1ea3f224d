import { createReadStream } from "node:fs";
import { open, stat } from "node:fs/promises";
import { pipeline, type Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { InputError } from "./input-error.ts";
import { decoderFor } from "./text-decoder.ts";
import { isGzip, unreadable } from "./text-file.ts";

const MAX_LINE_CHARACTERS = 16 * 1024 * 1024;

export interface Line {
  readonly text: string;
  readonly number: number;
}

/** Streams a file's non-blank lines. It takes what `readTextFile` takes, at any size. */
export async function* linesOf(
  path: string,
  onProgress?: (readBytes: number, sizeBytes: number) => void,
): AsyncGenerator<Line> {
  let number = 0;
  let rest = "";
  for await (const text of textOf(path, onProgress)) {
    // A final carriage return waits, since a line feed may follow it.
    const lines = (rest + text).split(/\r\n|\r(?!$)|\n/);
    rest = lines.pop() ?? "";
    for (const line of lines) {
      number++;
      if (line.trim() !== "") yield { text: line.trim(), number };
    }
    if (rest.length > MAX_LINE_CHARACTERS)
      throw new InputError(`${path}:${number + 1}: this line is too long`);
  }
  if (rest.trim() !== "") yield { text: rest.trim(), number: number + 1 };
}

/** Streams a file's text in pieces of any size. */
export async function* textOf(
  path: string,
  onProgress?: (readBytes: number, sizeBytes: number) => void,
): AsyncGenerator<string> {
  try {
    const facts = await stat(path);
    if (!facts.isFile()) throw new Error("expected a file, not a folder or a pipe");
    const isCompressed = isGzip(await firstBytesOf(path));
    const file = createReadStream(path);
    const bytes: Readable = isCompressed ? pipeline(file, createGunzip(), () => {}) : file;
    let decoder: ReturnType<typeof decoderFor> | undefined;
    for await (const chunk of bytes) {
      decoder ??= decoderFor(chunk);
      yield decoder.decode(chunk, { stream: true });
      onProgress?.(file.bytesRead, facts.size);
    }
  } catch (error) {
    throw unreadable(path, error);
  }
}

async function firstBytesOf(path: string): Promise<Buffer> {
  const file = await open(path);
  try {
    return (await file.read(Buffer.alloc(2), 0, 2, 0)).buffer;
  } finally {
    await file.close();
  }
}
