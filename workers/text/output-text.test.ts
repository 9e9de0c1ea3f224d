import fc from "fast-check";
import { expect, test } from "vitest";
import { OutputText } from "./output-text.ts";
import { byteLevelBytes, sentencePieceBytes } from "./token-bytes.ts";

const BYTES = { tokenBytes: Array.from({ length: 256 }, (_, byte) => String.fromCharCode(byte)) };

function pieces(tokens, stops = [], vocabulary = BYTES) {
  const output = new OutputText(vocabulary, stops);
  const released = [];
  for (const token of tokens) if (!output.hasStopped) released.push(output.push(token));
  return [...released, output.flush()];
}

test("text comes out whole, and ends before the first stop string", () => {
  const text = (maxLength) =>
    fc.string({ unit: fc.constantFrom("a", "b", "é", "語", "😀", "\ufeff"), maxLength });
  fc.assert(
    fc.property(text(30), text(3), (reply, stop) => {
      const released = pieces(Buffer.from(reply), [stop]);
      expect(released.join("")).toBe(stop === "" ? reply : reply.split(stop)[0]);
      expect(released.every((piece) => piece.isWellFormed())).toBe(true);
    }),
    { seed: 1, numRuns: 2000 },
  );
});

test("a character cut off by the output limit is dropped", () => {
  expect(pieces(Buffer.from("a😀").subarray(0, 3)).join("")).toBe("a");
});

test("only text that may begin a stop string is held back", () => {
  expect(pieces(Buffer.from("aENx"), ["END"])).toEqual(["a", "", "", "ENx", ""]);
});

test("both kinds of vocabulary give their bytes", () => {
  expect(byteLevelBytes("ĠcafÃ©Ċ").toString()).toBe(" café\n");
  const tokens = ["▁Hi", "▁caf", "<0xC3>", "<0xA9>"];
  const tokenBytes = tokens.map((token) => sentencePieceBytes(token).toString("latin1"));
  expect(pieces([0, 1, 2, 3], [], { tokenBytes, opensWithSpace: true }).join("")).toBe("Hi café");
});
