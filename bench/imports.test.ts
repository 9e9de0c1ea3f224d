// Biome refuses circles of plain imports. This also counts types and `import()`, and whole folders.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { expect, test } from "vitest";

function importsOf(path) {
  const text = readFileSync(join(import.meta.dirname, path), "utf8");
  const names = text.matchAll(/(?:from|import\(?)\s*"(\.[^"]+)"/g);
  return Array.from(names, ([, name]) => [path, join(dirname(path), name)]);
}

/** The two entries, files or folders, at which the paths part. */
function entriesOf(paths) {
  const [from, to] = paths.map((path) => path.split(sep));
  const depth = from.findIndex((name, index) => name !== to[index]) + 1;
  return [join(...from.slice(0, depth)), join(...to.slice(0, depth))];
}

/** Drops imports of entries that import nothing, until only circles and the ways into them remain. */
function circlesIn(imports) {
  let left = imports.map(entriesOf);
  for (let count; count !== left.length; ) {
    count = left.length;
    const importers = new Set(left.map(([from]) => from));
    left = left.filter(([, to]) => importers.has(to));
  }
  return left;
}

test("no folder's files and subfolders import each other in a circle", () => {
  const imports = readdirSync(import.meta.dirname, { recursive: true })
    .filter((path) => path.endsWith(".ts") && !/\.test\.ts$|\btesting\b/.test(path))
    .flatMap(importsOf);
  expect(imports).toContainEqual([join("rates", "flags.ts"), join("rates", "command.ts")]);
  expect(circlesIn(imports)).toEqual([]);
});

test("a circle between two folders would be caught, though no files form one", () => {
  const imports = [
    [join("a", "one.ts"), join("b", "one.ts")],
    [join("b", "two.ts"), join("a", "two.ts")],
  ];
  expect(circlesIn(imports)).toHaveLength(2);
});
