import { PassThrough, Readable } from "node:stream";
import { expect, test } from "vitest";
import { readBounded } from "./bounded-read.ts";

const BOUND = { maxBytes: 4, tooLarge: () => new Error("too large") };
const streamOf = (...texts) => Readable.from(texts.map((text) => Buffer.from(text)));

test("a stream is gathered up to its bound, and no further", async () => {
  expect(String(await readBounded(streamOf("ab", "cd"), BOUND).bytes)).toBe("abcd");
  expect(await readBounded(streamOf(), BOUND).bytes).toHaveLength(0);
  await expect(readBounded(streamOf("ab", "cde"), BOUND).bytes).rejects.toThrow("too large");
});

test("what the callback throws fails the read", async () => {
  const onChunk = () => {
    throw new Error("no room");
  };
  await expect(readBounded(streamOf("a"), { ...BOUND, onChunk }).bytes).rejects.toThrow("no room");
});

test("a source's failure is passed on, or replaced", async () => {
  const failing = () => new PassThrough().destroy(new Error("reset"));
  await expect(readBounded(failing(), BOUND).bytes).rejects.toThrow("reset");
  const broken = () => new Error("hung up");
  await expect(readBounded(failing(), { ...BOUND, broken }).bytes).rejects.toThrow("hung up");
});

test("an abort leaves the source whole, and its later failure harmless", async () => {
  const source = new PassThrough();
  const read = readBounded(source, BOUND);
  read.abort(new Error("too slow"));
  await expect(read.bytes).rejects.toThrow("too slow");
  expect([source.destroyed, source.listenerCount("data")]).toEqual([false, 0]);
  expect(() => source.emit("error", new Error("reset"))).not.toThrow();
});
