import { visit } from "jsonc-parser";

export interface StrictJson {
  /** Absent if the text does not parse. */
  readonly value?: unknown;
  readonly fault?: "syntax" | "repeated_key" | "inexact_number";
}

const MAX_DEPTH = 128;

/** Parses JSON, and says if two parsers could read it differently. */
export function parseStrictly(text: string): StrictJson {
  try {
    const value: unknown = JSON.parse(text);
    return { value, fault: ambiguityIn(text) };
  } catch {
    return { fault: "syntax" };
  }
}

function ambiguityIn(text: string): "repeated_key" | "inexact_number" | undefined {
  const open: Set<string>[] = [];
  const begin = (): void => {
    if (open.push(new Set()) > MAX_DEPTH) throw new RangeError("nested too deeply");
  };
  const end = (): void => void open.pop();
  let repeatsKey = false;
  let losesDigits = false;
  visit(text, {
    onObjectBegin: begin,
    onArrayBegin: begin,
    onObjectEnd: end,
    onArrayEnd: end,
    onObjectProperty(key) {
      repeatsKey ||= open.at(-1)?.has(key) ?? false;
      open.at(-1)?.add(key);
    },
    onLiteralValue(value, offset, length) {
      if (typeof value !== "number" || Number.isSafeInteger(value)) return;
      losesDigits ||=
        !Number.isFinite(value) || /^-?\d+$/.test(text.slice(offset, offset + length));
    },
  });
  if (repeatsKey) return "repeated_key";
  return losesDigits ? "inexact_number" : undefined;
}
