import { isJsonObject } from "../../../proto/support/json.ts";
import type { JsonObject } from "../../core/request.ts";

/**
 * Every value that a call has at these paths, or nothing if a tool could read them otherwise. A dot
 * steps into an object, or into each object of a list. A list at the end gives its items.
 */
export function valuesAt(args: JsonObject, paths: readonly string[]): unknown[] | undefined {
  const values: unknown[] = [];
  return collect(args, paths, values) ? values : undefined;
}

/** The value at a path that steps into no list, or nothing if a tool could read it otherwise. */
export function soleValueAt(args: unknown, path: string): unknown {
  if (!isJsonObject(args) || valuesAt(args, [path])?.length !== 1) return undefined;
  let value: unknown = args;
  for (const key of path.split(".")) value = isJsonObject(value) ? value[key] : undefined;
  return value;
}

/** As `valuesAt`, for arguments at the top level, whatever their names hold. */
export function valuesNamed(args: JsonObject, names: readonly string[]): unknown[] | undefined {
  const folded = names.map(fold);
  const keys = Object.keys(args).filter((key) => folded.includes(fold(key)));
  return keys.every((key) => names.includes(key))
    ? keys.flatMap((key) => args[key] ?? [])
    : undefined;
}

function collect(object: unknown, paths: readonly string[], values: unknown[]): boolean {
  // Such as JSON in a string, which some servers would parse.
  if (!isJsonObject(object)) return false;
  return Object.entries(object).every(([key, value]) => {
    const items = [value ?? []].flat();
    const below = pathsBelow(key, paths);
    if (paths.includes(key)) for (const item of items) values.push(item);
    else if (below.length === 0) return !isOtherSpelling(key, paths);
    return below.length === 0 || items.every((item) => collect(item, below, values));
  });
}

/** Whether a call has nothing but these arguments, and whatever lies inside them. */
export function hasOnly(args: unknown, paths: readonly string[]): boolean {
  if (!isJsonObject(args)) return false;
  return Object.entries(args).every(([key, value]) => {
    if (paths.includes(key)) return true;
    const below = pathsBelow(key, paths);
    return below.length > 0 && [value ?? []].flat().every((item) => hasOnly(item, below));
  });
}

/** The strings, numbers and booleans in a JSON value, in order, as text. */
export function leavesOf(value: unknown, leaves: string[] = []): string[] {
  if (typeof value !== "object") leaves.push(String(value ?? ""));
  else for (const child of Object.values(value ?? {})) leavesOf(child, leaves);
  return leaves;
}

function pathsBelow(key: string, paths: readonly string[]): string[] {
  return paths
    .filter((path) => path.startsWith(`${key}.`))
    .map((path) => path.slice(key.length + 1));
}

/** Some JSON decoders match keys in any case, and would take `URL` for `url`. */
function isOtherSpelling(key: string, paths: readonly string[]): boolean {
  const folded = fold(key);
  return paths.some((path) => fold(path).startsWith(folded));
}

function fold(name: string): string {
  return `${name.toUpperCase().toLowerCase()}.`;
}
