import type { Naming } from "../../../proto/config/resources.ts";
import type { ToolRule } from "../../../proto/config/tools.ts";
import { parseStrictly } from "../../core/strict-json.ts";
import { soleValueAt } from "../labels/argument-paths.ts";
import { hostOf } from "../labels/recipients.ts";

const MAX_NAME_LENGTH = 1024;
const MAX_SEGMENTS = 32;
const JSON_STRING = /"[^"\\]*(?:\\.[^"\\]*)*"/g;
/**
 * ASCII that no shell, glob, URL decoder or file system reads as anything else. Windows drops a
 * final dot, which rules out `.` and `..` too.
 */
const PLAIN_SEGMENT = /^[\w.@+=-]*[\w@+=-]$/;
const PLAIN_NAME_PART = /^(?! )[\w.@+=: -]*[\w@+=-]$/;
/** A command would take these for an option, or for a file of further names. */
const SPECIAL_START = /^[@-]/;

/** What a call names, where every tool would take it for the same thing. */
export interface Resource {
  readonly isAbsolute: boolean;
  /** A name or a host has just one. */
  readonly segments: readonly string[];
}

/**
 * Nothing if two parsers could read them differently. Each request reads every earlier call again,
 * so a string too long to be a name, such as a file's content, is left out of the slow check.
 */
export function argumentsIn(text: string): unknown {
  try {
    JSON.parse(text);
    const short = text.replace(JSON_STRING, (each) =>
      each.length > MAX_NAME_LENGTH ? '""' : each,
    );
    const { value, fault } = parseStrictly(short);
    return fault === undefined ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Nothing if the call is ambiguous about it. */
export function resourceIn(
  args: unknown,
  { argument, as }: { readonly argument?: string; readonly as: Naming },
  { handleArguments = [] }: ToolRule,
): Resource | undefined {
  // A history shows the handle, and not the name that it stood for.
  if (argument === undefined || handleArguments.includes(argument)) return undefined;
  const value = soleValueAt(args, argument);
  const text = as === "name" && Number.isSafeInteger(value) ? String(value) : value;
  if (typeof text !== "string" || text === "" || SPECIAL_START.test(text)) return undefined;
  if (as === "url") return single(hostOf(text)?.replace(/\.$/, ""));
  return as === "name" ? single(text) : pathIn(text);
}

function single(name: string | undefined): Resource | undefined {
  if (name === undefined || !arePlain(name.split("/"), PLAIN_NAME_PART)) return undefined;
  return { isAbsolute: false, segments: [name] };
}

function pathIn(text: string): Resource | undefined {
  const segments = text.split("/");
  const isAbsolute = segments[0] === "";
  if (isAbsolute || segments[0] === ".") segments.shift();
  if (segments.at(-1) === "") segments.pop();
  return arePlain(segments, PLAIN_SEGMENT) ? { isAbsolute, segments } : undefined;
}

function arePlain(segments: readonly string[], plain: RegExp): boolean {
  return segments.length <= MAX_SEGMENTS && segments.every((segment) => plain.test(segment));
}
