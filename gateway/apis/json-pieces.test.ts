import { expect, test } from "vitest";
import { jsonPieces } from "./json-pieces.ts";

test("the pieces are short, and together are the value's JSON", () => {
  const text = 'a😀"\u0001'.repeat(30_000);
  const tokens = Array(5000).fill({ bytes: [97], gone: undefined });
  const value = { gone: undefined, choices: [{ text, tokens, none: [], odd: [null, undefined] }] };
  const pieces = [...jsonPieces(value)];
  expect(JSON.parse(pieces.join(""))).toEqual(JSON.parse(JSON.stringify(value)));
  expect(Math.max(...pieces.map(({ length }) => length))).toBeLessThan(20_000);
});
