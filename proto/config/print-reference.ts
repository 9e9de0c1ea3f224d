// `npm run generate` runs this to fill the tables of the config reference from kvfence.schema.json.
import { readFileSync, writeFileSync } from "node:fs";
import type { z } from "zod";

type Schema = z.core.JSONSchema.BaseSchema;

const PAGE = "docs/reference/configuration.md";

/** The page asks for a table by the start of its keys' paths. A key goes to the longest match. */
const TABLE = /<!-- keys:(\S*) -->\n[^<]*<!-- end -->/g;
const HEADING = "| Key | Type | Default | Meaning |\n|---|---|---|---|\n";

interface Row {
  readonly path: string;
  readonly cells: readonly string[];
}

const code = (value: unknown): string => `\`${value}\``;
const choicesOf = (schema: Schema): Schema[] =>
  (schema.anyOf ?? schema.oneOf)?.flatMap((choice) => choicesOf(choice as Schema)) ?? [schema];

function typeOf(schema: Schema): string {
  // Any text may be a variable, so the page does not offer that beside each set of values.
  const choices = choicesOf(schema).filter(({ pattern }) => !pattern?.startsWith("\\$"));
  const names = choices.map(({ type, items, properties, enum: values, const: only }) => {
    if (values || only !== undefined) return (values ?? [only]).map(code).join(", ");
    if (type === "array") {
      const item = typeOf(items as Schema);
      return item.startsWith("`") ? `list of ${item}` : "list";
    }
    return type === "object" && !properties ? "map" : type;
  });
  return [...new Set(names)].join(" or ");
}

function defaultOf({ default: value }: Schema): string {
  return value === undefined || typeof value === "object" ? "" : code(value);
}

/** The objects that a value holds, through any lists and maps, each with the start of its paths. */
function objectsIn(schema: Schema, path: string): [string, Schema][] {
  return choicesOf(schema).flatMap((choice): [string, Schema][] => {
    const { properties, items, additionalProperties: values } = choice;
    if (properties) return [[`${path}.`, choice]];
    if (items) return objectsIn(items as Schema, `${path}[]`);
    return values ? objectsIn(values as Schema, `${path}.NAME`) : [];
  });
}

/** Where each object was first listed, so that one that recurs, such as a rate, is listed once. */
const firstPaths = new Map<string, string>();

function rowsOfKey(path: string, schema: Schema, isRequired: boolean): Row[] {
  const objects = objectsIn(schema, path);
  const shape = JSON.stringify(objects.map(([, { properties }]) => properties));
  const twin = objects.length > 0 ? firstPaths.get(shape) : undefined;
  // Each engine's table is read alone, so nothing refers to a key in one.
  if (!twin && !path.includes("(")) firstPaths.set(shape, path);
  const meaning = twin
    ? `${schema.description} Keys as in ${code(twin)}.`
    : `${schema.description}`;
  const row = {
    path,
    cells: [typeOf(schema), isRequired ? "required" : defaultOf(schema), meaning],
  };
  return twin ? [row] : [row, ...rowsOfObjects(objects)];
}

/** Of several objects, as for a model, each lists its own keys under the name of its engine. */
function rowsOfObjects(objects: readonly [string, Schema][]): Row[] {
  return objects.flatMap(([start, object]) =>
    Object.entries(object.properties ?? {}).flatMap(([key, schema]) => {
      const sharers = objects.filter(
        ([, other]) => JSON.stringify(other.properties?.[key]) === JSON.stringify(schema),
      );
      if (sharers[0]?.[1] !== object) return [];
      const engine = sharers.length === 1 && (object.properties?.engine as Schema | undefined);
      const variant = engine ? `(${choicesOf(engine)[0]?.enum?.[0] ?? engine.const})` : "";
      return rowsOfKey(start + variant + key, schema as Schema, !!object.required?.includes(key));
    }),
  );
}

const rows = rowsOfObjects([["", JSON.parse(readFileSync("kvfence.schema.json", "utf8"))]]);
const page = readFileSync(PAGE, "utf8");
const starts = [...page.matchAll(TABLE)].map(([, start = ""]) => start);
starts.sort((a, b) => b.length - a.length);

function tableFor(start: string): string {
  const lines = rows
    .filter(({ path }) => starts.find((other) => path.startsWith(other)) === start)
    .map(({ path, cells }) => `| ${[code(path.slice(start.length)), ...cells].join(" | ")} |\n`);
  return `<!-- keys:${start} -->\n${HEADING}${lines.join("")}\n<!-- end -->`;
}

writeFileSync(
  PAGE,
  page.replace(TABLE, (_, start) => tableFor(start)),
);
