// Biome refuses circles among files. This keeps the gateway's folders in order, types included.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, sep } from "node:path";
import { expect, test } from "vitest";

/** Each may import only those before it. */
const LAYERS =
  `core apis identity limits usage state isolation engines fleet guards padding telemetry
  pipeline mcp server commands`.split(/\s+/);

const ROOT = join(import.meta.dirname, "gateway");
const layerOf = (path) => LAYERS.indexOf(path.split(sep)[0]);
const sources = readdirSync(ROOT, { recursive: true })
  .filter((path) => path.endsWith(".ts") && !path.endsWith(".test.ts"))
  .map((path) => ({ path, text: readFileSync(join(ROOT, path), "utf8") }));

const importsOf = ({ text }) =>
  Array.from(text.matchAll(/(?:from|import\(?)\s*"([^"]+)"/g), ([, name]) => name);

function upwardImportsOf(source) {
  return importsOf(source)
    .filter((name) => name.startsWith("."))
    .map((name) => relative(ROOT, join(ROOT, dirname(source.path), name)))
    .filter((target) => layerOf(target) > layerOf(source.path))
    .map((target) => `${source.path} imports ${target}`);
}

test("every file is in a layer, and imports none that comes after its own", () => {
  expect(sources.filter(({ path }) => layerOf(path) < 0)).toEqual([]);
  expect(sources.flatMap(upwardImportsOf)).toEqual([]);
});

test("an upward import of a type would be caught", () => {
  const text = 'import type { Deployment } from "../server/deployment.ts";';
  expect(upwardImportsOf({ path: join("fleet", "model.ts"), text })).toHaveLength(1);
});

test("only the server knows of sockets", () => {
  const knowing = sources.filter((source) =>
    importsOf(source).some((name) => /^node:https?$/.test(name)),
  );
  expect(new Set(knowing.map(({ path }) => LAYERS[layerOf(path)]))).toEqual(new Set(["server"]));
});
