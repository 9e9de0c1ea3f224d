import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { linksAmong } from "./testing/markdown-links.ts";
import { scratchFolder } from "./testing/scratch.ts";

const under = (folder) =>
  readdirSync(folder, { recursive: true }).map((path) => join(folder, path));

const paths = [...readdirSync("."), ...["docs", "deploy", "examples"].flatMap(under)];
const links = linksAmong(".", paths);

test("every relative link leads to a file, and to a heading in it", () => {
  expect(links.length).toBeGreaterThan(100);
  expect(links.filter(({ isBroken }) => isBroken)).toEqual([]);
});

test("the index lists every page", () => {
  const listed = links.filter(({ from }) => from === "docs/README.md").map(({ to }) => to);
  const pages = paths.filter((path) => /^docs\/.+\/.+\.md$/.test(path));
  expect(listed.toSorted()).toEqual(pages.toSorted());
});

test("a missing file, picture or heading is found", () => {
  const files = {
    "a.md": "[ok](b.md#the-x-flag) [file](c.md) ![picture](c.png) [heading](b.md#y) [own](#z)",
    "b.md": "# The `x` flag\n\n[outside](https://example.com/c.md)",
  };
  const broken = linksAmong(scratchFolder(files), Object.keys(files)).filter(
    ({ isBroken }) => isBroken,
  );
  expect(broken.map(({ target }) => target)).toEqual(["c.md", "c.png", "b.md#y", "#z"]);
});
