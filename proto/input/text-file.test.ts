import { execFileSync, spawn } from "node:child_process";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { scratchFolder } from "../../testing/scratch.ts";
import { readTextFile } from "./text-file.ts";
import { linesOf } from "./text-lines.ts";

const TEXT = "café\r\n😀";
const UTF16 = Buffer.from(`\ufeff${TEXT}`, "utf16le");
const fileOf = (bytes) => join(scratchFolder({ file: bytes }), "file");

test.each([
  ["UTF-8", TEXT],
  ["UTF-8 with a byte-order mark", `\ufeff${TEXT}`],
  ["UTF-16", UTF16],
  ["big-endian UTF-16", Buffer.from(UTF16).swap16()],
  ["gzipped UTF-16", gzipSync(UTF16)],
])("%s reads the same whole and line by line", async (_, bytes) => {
  const path = fileOf(bytes);
  expect(readTextFile(path)).toBe(TEXT);
  const lines = [];
  for await (const { text } of linesOf(path)) lines.push(text);
  expect(lines).toEqual(["café", "😀"]);
});

test.each([
  ["Latin-1", Buffer.from("café", "latin1")],
  ["UTF-16 with no byte-order mark", Buffer.from("cafe", "utf16le")],
  ["UTF-16 that is cut short", UTF16.subarray(0, -1)],
])("%s is refused", (_, bytes) => {
  expect(() => readTextFile(fileOf(bytes))).toThrow("file: this is not UTF-8 text");
});

test("a replacement character that is really in the file is kept", () => {
  expect(readTextFile(fileOf("a\ufffd"))).toBe("a\ufffd");
});

test("a named pipe is read up to the bound, and no further", () => {
  const pipeFrom = (command) => {
    const path = join(scratchFolder(), "pipe");
    execFileSync("mkfifo", [path]);
    spawn("sh", ["-c", `${command} > "$0"`, path]);
    return path;
  };
  expect(readTextFile(pipeFrom("printf abcd"), 4)).toBe("abcd");
  expect(() => readTextFile(pipeFrom("printf abcde"), 4)).toThrow("larger than 4 bytes");
  expect(() => readTextFile(pipeFrom("yes"), 4)).toThrow("larger than 4 bytes");
});
