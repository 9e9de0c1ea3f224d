// Biome refuses circles among files. This keeps the gateway's folders in order, types included.
import { readdirSync, readFileSync } from "node:fs";
import { basename, dirname, join, relative, sep } from "node:path";
import { expect, test } from "vitest";

/** Each may import only those before it. */
const LAYERS =
  `core apis identity limits usage state isolation engines fleet guards padding telemetry
  pipeline mcp server commands`.split(/\s+/);

/** The same for the folders in these, none of which may import a file that stands above it. */
const FLOORS = {
  "engines/http": ["wire", "modes", "doctor"],
  "engines/http/wire": ["client", "reply", "request", "room", "pooling", "generation", "server"],
  "engines/http/modes": [
    "probes",
    "base",
    "carriers",
    "salt",
    "marker",
    "uncached",
    "plugin",
    "pooling",
  ],
};

const ROOT = join(import.meta.dirname, "gateway");
const layerOf = (path) => LAYERS.indexOf(path.split(sep)[0]);
const sources = readdirSync(ROOT, { recursive: true })
  .filter((path) => path.endsWith(".ts") && !path.endsWith(".test.ts"))
  .map((path) => ({ path, text: readFileSync(join(ROOT, path), "utf8") }));

const importsOf = ({ text }) =>
  Array.from(text.matchAll(/(?:from|import\(?)\s*"([^"]+)"/g), ([, name]) => name);

const targetsOf = (source) =>
  importsOf(source)
    .filter((name) => name.startsWith("."))
    .map((name) => relative(ROOT, join(ROOT, dirname(source.path), name)));

/** A file of the folder itself is on its top floor. */
function floorOf(path, folder) {
  const [first, ...rest] = relative(folder, path).split(sep);
  if (first === "..") return undefined;
  return rest.length === 0 ? Infinity : FLOORS[folder].indexOf(first);
}

function upwardImportsOf(source) {
  const isUpward = (target) =>
    layerOf(target) > layerOf(source.path) ||
    Object.keys(FLOORS).some((folder) => floorOf(target, folder) > floorOf(source.path, folder));
  return targetsOf(source)
    .filter(isUpward)
    .map((target) => `${source.path} imports ${target}`);
}

test("every file is in a layer, and imports none that comes after its own", () => {
  expect(sources.filter(({ path }) => layerOf(path) < 0)).toEqual([]);
  for (const folder of Object.keys(FLOORS)) {
    expect(sources.filter(({ path }) => floorOf(path, folder) < 0)).toEqual([]);
  }
  expect(sources.flatMap(upwardImportsOf)).toEqual([]);
});

test("an upward import of a type would be caught", () => {
  const text = 'import type { Deployment } from "../server/deployment.ts";';
  expect(upwardImportsOf({ path: join("fleet", "model.ts"), text })).toHaveLength(1);
});

test.each(["../../verifier.ts", "../../doctor/lanes.ts", "../plugin/link.ts"])(
  "a mode's import of %s would be caught",
  (name) => {
    const path = join("engines", "http", "modes", "salt", "salt.ts");
    expect(upwardImportsOf({ path, text: `import type { A } from "${name}";` })).toHaveLength(1);
  },
);

test("only engine.ts knows a mode by name, and only one file makes a prompt sealed", () => {
  const isNamedMode = (path) => /modes.(salt|marker|uncached|plugin|pooling)/.test(path);
  const namesOf = (found) => found.map(({ path }) => basename(path)).sort();
  const outside = sources.filter(({ path }) => !isNamedMode(path));
  expect(namesOf(outside.filter((each) => targetsOf(each).some(isNamedMode)))).toEqual([
    "engine.ts",
  ]);
  expect(namesOf(sources.filter(({ text }) => /as Sealed\b/.test(text)))).toEqual(["sealer.ts"]);
});

test("only the server knows of sockets", () => {
  const knowing = sources.filter((source) =>
    importsOf(source).some((name) => /^node:https?$/.test(name)),
  );
  expect(new Set(knowing.map(({ path }) => LAYERS[layerOf(path)]))).toEqual(new Set(["server"]));
});
