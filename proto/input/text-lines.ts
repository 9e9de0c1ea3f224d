import { TextDecoder } from "node:util";
import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";
import { chunksOf, type Progress } from "./file-bytes.ts";
import { InputError } from "./input-error.ts";

const MAX_LINE_CHARACTERS = 16 * 1024 * 1024;
/** A small gzip file can hold gigabytes of it. */
const MAX_BLANK_CHARACTERS = 1024 * 1024;

export interface Line {
  readonly text: string;
  readonly number: number;
}

/** Streams a file's non-blank lines. It takes what `readTextFile` takes, at any size. */
export async function* linesOf(path: string, onProgress?: Progress): AsyncGenerator<Line> {
  let number = 0;
  let rest = "";
  let endsInReturn = false;
  for await (const text of textOf(path, onProgress)) {
    // Only new text is searched, or a long line would be searched again for each piece of it.
    const lines = text.slice(endsInReturn && text.startsWith("\n") ? 1 : 0).split(/\r\n?|\n/);
    if (text !== "") endsInReturn = text.endsWith("\r");
    lines[0] = rest + lines[0];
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
export async function* textOf(path: string, onProgress?: Progress): AsyncGenerator<string> {
  let decoder: TextDecoder | undefined;
  let blankCharacters = 0;
  for await (const chunk of chunksOf(path, onProgress)) {
    // What `decodeText` does, which has no form for streams.
    decoder ??= new TextDecoder(getBOMEncoding(chunk) ?? undefined);
    const text = decoder.decode(chunk, { stream: true });
    blankCharacters = /\S/.test(text) ? 0 : blankCharacters + text.length;
    if (blankCharacters > MAX_BLANK_CHARACTERS) {
      throw new InputError(
        `${path}: over a million characters in a row are nothing but white space`,
      );
    }
    yield text;
  }
}
