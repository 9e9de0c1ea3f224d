import { InputError } from "../../proto/input/input-error.ts";
import { parseJson } from "../../proto/support/json.ts";

const MAX_COUNT = 2 ** 27;
const MAX_NAME_CHARACTERS = 4096;
/** How databases and data frames write a missing value. */
const NULLS = new Set(["", "null", "NULL", "None", "NaN", "nan", "NA", "N/A", "\\N"]);
/** A data frame turns whole numbers into 12.0, but 12.000 may be twelve thousand. */
const PLAIN_COUNT = /^\+?\d+(?:[.,]00?)?$/;
const EXPONENT_COUNT = /^\d(?:\.\d+)?e\+?\d+$/i;
const GROUPED_COUNT = /^[1-9]\d{0,2}(?:[,'’\s]\d{3})+(?:\.00?)?$/;

export type Fields = Readonly<Record<string, unknown>>;

/** One record of a log. Its errors name the line and the field, and never quote a value. */
export class Row {
  readonly fields: Fields;
  readonly line: number;
  /** It is a line of a CSV, so all of its values are text. */
  readonly isOfTable: boolean;
  readonly #prefix: string;
  readonly #keyOf: (name: string) => string;
  #parsed: Map<string, unknown> | undefined;

  /** `prefix` and `line` together say where it is. `keyOf` spells a name as a table does. */
  constructor(fields: Fields, prefix: string, line: number, keyOf?: (name: string) => string) {
    this.fields = fields;
    this.line = line;
    this.#prefix = prefix;
    this.isOfTable = keyOf !== undefined;
    this.#keyOf = keyOf ?? ((name) => name);
  }

  get at(): string {
    return `${this.#prefix}${this.line}`;
  }

  fail(problem: string): never {
    throw new InputError(`${this.at}: ${problem}`);
  }

  /** Whether all of these fields exist, even if empty. */
  has(...paths: string[]): boolean {
    return paths.every((path) => this.#lookUp(path) !== undefined);
  }

  /** The first of these fields that holds something. */
  firstFilled(paths: readonly string[] = []): string | undefined {
    return paths.find((path) => this.value(path) !== undefined);
  }

  /** A dot in `path` steps into an object, or into JSON that is kept as text. */
  value(path: string): unknown {
    const value = this.#lookUp(path) ?? undefined;
    return typeof value === "string" && NULLS.has(value.trim()) ? undefined : value;
  }

  name(path: string): string | undefined {
    const value = this.value(path);
    if (value === undefined) return undefined;
    const name = typeof value === "object" ? JSON.stringify(value) : String(value).trim();
    return name.length <= MAX_NAME_CHARACTERS ? name : this.fail(`${path}: too long for a name`);
  }

  firstName(paths?: readonly string[]): string | undefined {
    const path = this.firstFilled(paths);
    return path && this.name(path);
  }

  /** The first of these fields that holds an object with something in it, as a row of its own. */
  inner(paths: readonly string[]): Row | undefined {
    for (const path of paths) {
      const fields = this.#objectAt(path);
      if (fields && Object.keys(fields).length > 0) return new Row(fields, this.#prefix, this.line);
    }
    return undefined;
  }

  count(path: string): number | undefined {
    const value = this.value(path);
    if (value === undefined) return undefined;
    const count = typeof value === "string" ? countIn(value.trim()) : value;
    if (isWhole(count) && count <= MAX_COUNT) return count;
    return this.fail(`${path}: expected a whole number up to ${MAX_COUNT}, such as 1234`);
  }

  ids(path: string): number[] {
    const list = unpacked(this.value(path));
    if (Array.isArray(list)) {
      const ids = list.map((id) => (typeof id === "string" ? countIn(id) : id));
      if (ids.every(isWhole)) return ids;
    }
    return this.fail(`${path}: expected a list of whole numbers`);
  }

  #lookUp(path: string): unknown {
    const key = this.#keyOf(path);
    if (Object.hasOwn(this.fields, key)) return this.fields[key];
    const dot = path.lastIndexOf(".");
    if (dot < 0) return undefined;
    const parent = this.#objectAt(path.slice(0, dot));
    const name = path.slice(dot + 1);
    return parent && Object.hasOwn(parent, name) ? parent[name] : undefined;
  }

  #objectAt(path: string): Fields | undefined {
    let value = this.#lookUp(path);
    if (typeof value === "string") {
      this.#parsed ??= new Map();
      if (!this.#parsed.has(path)) this.#parsed.set(path, unpacked(value));
      value = this.#parsed.get(path);
    }
    return isObject(value) ? value : undefined;
  }
}

export function isObject(value: unknown): value is Fields {
  return typeof value === "object" && value !== null;
}

/** A CSV cell or a database's text column may hold JSON. */
export function unpacked(value: unknown): unknown {
  if (typeof value !== "string" || !/^\s*["[{]/.test(value)) return value;
  const inner = parseJson(value);
  return inner === undefined ? value : unpacked(inner);
}

function isWhole(value: unknown): value is number {
  return Number.isInteger(value) && (value as number) >= 0;
}

function countIn(text: string): number | undefined {
  if (PLAIN_COUNT.test(text)) return Number.parseInt(text, 10);
  if (EXPONENT_COUNT.test(text)) return Number(text);
  return GROUPED_COUNT.test(text) ? Number(text.replace(/[^\d.]/g, "")) : undefined;
}
