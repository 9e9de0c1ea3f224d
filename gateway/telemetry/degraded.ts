import { isHarmless } from "../core/harmless-fields.ts";
import type { RequestRecord } from "./request-record.ts";

/** By the first word of a name. Any other is of the kind `fields`. */
const KINDS = new Map([
  ["images", "images"],
  ["content", "content"],
  ["input", "content"],
  ["messages", "content"],
  ["tools", "tools"],
  ["prefill", "prefill"],
  ["logprobs", "logprobs"],
  ["top_logprobs", "logprobs"],
  ["reasoning_effort", "reasoning_effort"],
]);

/** The kinds of thing that a request went to its engine without. Their names are a caller's text. */
export function degradedIn({ dropped, meter }: RequestRecord): string[] | undefined {
  if (!dropped?.size || !meter?.attempts) return undefined;
  const names = [...dropped].filter((name) => !isHarmless(name));
  const kinds = names.map((name) => KINDS.get(name.split(".", 1)[0] ?? "") ?? "fields");
  return kinds.length > 0 ? [...new Set(kinds)] : undefined;
}
