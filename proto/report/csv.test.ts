import { expect, test } from "vitest";
import { csvOf } from "./csv.ts";

test("text stays text, and numbers stay numbers", () => {
  expect(
    csvOf([
      { a: "=1+1", b: -2 },
      { a: 'x,"y"\n', c: null },
    ]),
  ).toBe('a,b,c\r\n\'=1+1,-2,\r\n"x,""y""\n",,\r\n');
});
