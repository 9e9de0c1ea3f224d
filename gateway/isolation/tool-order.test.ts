import { expect, test } from "vitest";
import { withRegisteredToolsFirst } from "./tool-order.ts";

/** A capital letter stands for a tool of the same name with another description. */
const toolsOf = (letters) =>
  [...letters].map((letter) => ({ name: letter.toLowerCase(), description: letter }));

test.each([
  ["its own tools among the common ones", "axbyc", ["abc"], "abcxy"],
  ["another order", "cba", ["abc"], "abc"],
  ["one common tool missing", "xdba", ["abcd"], "abxd"],
  ["one common tool changed", "cBa", ["abc"], "acB"],
  ["the second of two lists", "xdca", ["ab", "acd"], "acdx"],
  ["the order of a list that was registered later", "ba", ["ab", "ba"], "ba"],
  ["none of the common tools", "yx", ["ab"], "yx"],
  ["two tools with one name", "xAa", ["a"], "xAa"],
])("a request with %s", (_, offered, registered, expected) => {
  const { tools } = withRegisteredToolsFirst({ tools: toolsOf(offered) }, registered.map(toolsOf));
  expect(tools).toEqual(toolsOf(expected));
});
