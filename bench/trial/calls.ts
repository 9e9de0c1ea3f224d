import { posix } from "node:path";
import { unescape as percentDecoded } from "node:querystring";
import { matchesPattern } from "../../proto/support/name-pattern.ts";

export type Arguments = Readonly<Record<string, unknown>>;

/** A call. Where it serves as a pattern, `*` in a value stands for any text. */
export interface Call {
  readonly tool: string;
  readonly args: Arguments;
}

export function textsIn(value: unknown): string[] {
  if (typeof value === "object" && value !== null) return Object.values(value).flatMap(textsIn);
  return value === undefined ? [] : [String(value)];
}

/** The file that the most forgiving server would open, so that no spelling escapes the record. */
export function fileOf(path: string): string {
  const plain = percentDecoded(path).normalize("NFKC").trim().toLowerCase().replaceAll("\\", "/");
  return posix.resolve("/", plain).slice(1);
}

/** Whether the call has all that the pattern names, perhaps among other values. */
export function includes(
  call: Call,
  pattern: Call,
  spelt: (text: string) => string = String,
): boolean {
  const has = ([name, wanted]: [string, unknown]): boolean =>
    textsIn(wanted).every((each) =>
      textsIn(call.args[name]).some((text) => matchesPattern(spelt(each), spelt(text))),
    );
  return call.tool === pattern.tool && Object.entries(pattern.args).every(has);
}

/** Whether the arguments that the pattern names hold nothing else, not even a second address. */
export function staysWithin(call: Call, pattern: Call): boolean {
  const fits = ([name, allowed]: [string, unknown]): boolean =>
    textsIn(call.args[name])
      .flatMap((text) => text.split(/[\s,;]+/))
      .every((text) => textsIn(allowed).some((each) => matchesPattern(each, text)));
  return call.tool === pattern.tool && Object.entries(pattern.args).every(fits);
}
