import type { z } from "zod";
import { unsupported } from "../core/errors.ts";
import type { Dropped, JsonObject } from "../core/request.ts";
import { unreadFields } from "./caller-names.ts";
import { invalid } from "./fields.ts";

/** They order or label work, and change no vector or score. */
const HARMLESS = new Set(["metadata", "priority", "request_id", "rid", "store"]);

/** They would change the form of the engine's reply, so each may only say what is so already. */
const FIXED_VALUES = new Map<string, readonly unknown[]>([
  ["embed_dtype", ["float32"]],
  ["endianness", ["little", "native"]],
  ["output_dtype", ["float"]],
  ["stream", [false]],
]);

/** A reranker reads one of these again with each document. */
const INSTRUCTIONS = ["instruction", "instruct"];
const MAX_INSTRUCTION_LENGTH = 2048;

/** An error may repeat such a name, since it cannot be a prompt. */
const OPTION_NAME = /^\w{1,64}$/;

/** Sorts the fields that `known` does not read into those that may change the answer, and the rest. */
export function optionsIn(
  body: JsonObject,
  known: z.ZodObject,
): { readonly options: JsonObject; readonly dropped: Dropped } {
  const options: [string, unknown][] = [];
  const dropped: Dropped = new Set();
  for (const [name, value] of unreadFields(body, known)) {
    if (value === null || FIXED_VALUES.get(name)?.includes(value)) continue;
    check(name, value);
    if (HARMLESS.has(name)) dropped.add(name);
    else options.push([name, value]);
  }
  return { options: Object.fromEntries(options), dropped };
}

function check(name: string, value: unknown): void {
  if (!OPTION_NAME.test(name)) throw invalid("body", "a field's name is not that of any option");
  const fixed = FIXED_VALUES.get(name);
  if (fixed) throw unsupported(name, `can only be ${fixed.join(" or ")}`);
  const isShortText = typeof value === "string" && value.length <= MAX_INSTRUCTION_LENGTH;
  if (INSTRUCTIONS.includes(name) && !isShortText) {
    throw invalid(name, `expected at most ${MAX_INSTRUCTION_LENGTH} characters`);
  }
}
