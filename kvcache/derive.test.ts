import { expect, test } from "vitest";
import { derive, deriveWithLong } from "./derive.ts";

test("a long last field gives what it would as any other, wherever a character is cut", () => {
  for (const last of ["", "a\ud800", `a${"😀".repeat(20_000)}`]) {
    const expected = derive("secret", "image", ["domain", undefined, last]);
    expect(deriveWithLong("secret", "image", ["domain", undefined], last)).toBe(expected);
  }
});
