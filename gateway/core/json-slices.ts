// Building a large value is one long step, whether it is parsed or comes from another thread.
// In slices it is many short ones. They are JSON, since V8's own format rebuilds `{"1000":0}` in 12 KB.
import type { JsonObject } from "./request.ts";

/** A few milliseconds of work. */
const VALUES_PER_SLICE = 10_000;
const CHARACTERS_PER_VALUE = 128;

type Key = string | number;
type Container = Record<Key, unknown>;

/** Members to add, in order, to the object or list at `path`. */
interface Addition {
  readonly path: readonly Key[];
  readonly keys: Key[];
  readonly values: unknown[];
}

export function slicesOf(whole: JsonObject): Uint8Array[] {
  const slices: Addition[][] = [[]];
  let room = VALUES_PER_SLICE;

  const add = (container: object, path: readonly Key[]): void => {
    const members = Array.isArray(container) ? container.entries() : Object.entries(container);
    for (const [key, value] of members) {
      const weight = weightOf(value);
      const isSplit = weight > VALUES_PER_SLICE && typeof value === "object";
      if (room <= 0) {
        slices.push([]);
        room = VALUES_PER_SLICE;
      }
      room -= isSplit ? 1 : weight;
      const slice = slices.at(-1) as Addition[];
      if (slice.at(-1)?.path !== path) slice.push({ path, keys: [], values: [] });
      const { keys, values } = slice.at(-1) as Addition;
      keys.push(key);
      values.push(isSplit ? emptyLike(value) : value);
      if (isSplit) add(value, [...path, key]);
    }
  };
  add(whole, []);
  return slices.map((slice) => new TextEncoder().encode(jsonOf(slice)));
}

/** Given an empty object and then each slice in order, it builds the whole. */
export function addSlice(whole: JsonObject, slice: Uint8Array): void {
  const additions: Addition[] = JSON.parse(new TextDecoder().decode(slice));
  for (const { path, keys, values } of additions) {
    const container = path.reduce<Container>((outer, key) => outer[key] as Container, whole);
    if (Array.isArray(container)) {
      for (const value of values) container.push(value);
      continue;
    }
    // Assigning to a key named `__proto__` would replace the prototype.
    for (const [index, key] of keys.entries()) {
      const member = { value: values[index], writable: true, enumerable: true, configurable: true };
      Object.defineProperty(container, key, member);
    }
  }
}

/** Unlike `JSON.stringify`, it keeps every number as it was read. */
function jsonOf(value: unknown): string {
  if (Object.is(value, -0)) return "-0";
  if (value === Infinity) return "1e999";
  if (value === -Infinity) return "-1e999";
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(jsonOf)}]`;
  const members = Object.entries(value).map(([key, each]) => `${jsonOf(key)}:${jsonOf(each)}`);
  return `{${members}}`;
}

function emptyLike(container: object): object {
  return Array.isArray(container) ? [] : {};
}

/** It stops counting once it is past what a slice holds. */
function weightOf(value: unknown): number {
  if (typeof value === "string") return 1 + value.length / CHARACTERS_PER_VALUE;
  if (typeof value !== "object" || value === null) return 1;
  let weight = 1;
  for (const member of Array.isArray(value) ? value : Object.values(value)) {
    weight += weightOf(member);
    if (weight > VALUES_PER_SLICE) break;
  }
  return weight;
}
