import { unsupported } from "../core/errors.ts";
import type { Dropped, JsonObject } from "../core/request.ts";

/** Fields that some server gives a meaning, where dropping one would silently change the answer. */
const CHANGES_THE_ANSWER = new Set(
  `allowed_token_ids audio bad_words best_of continue_final_message dry_multiplier dynatemp_range
   ebnf echo function_call functions grammar guided_choice guided_grammar guided_json guided_regex
   ignore_eos include_stop_str_in_output json_schema length_penalty lora lora_path lora_request
   min_p min_tokens mirostat n prompt_logprobs regex repeat_penalty repetition_penalty samplers
   stop_regex stop_token_ids structural_tag structured_outputs suffix top_k top_n_sigma typical_p
   use_beam_search xtc_probability`.split(/\s+/),
);

/** Values at which such a field does nothing, as many clients send by default. */
const NEUTRAL_VALUES = new Map<string, readonly unknown[]>([
  ["n", [1]],
  ["best_of", [1]],
  ["top_k", [-1]],
  ["top_n_sigma", [-1]],
  ["length_penalty", [1]],
  ["repeat_penalty", [1]],
  ["repetition_penalty", [1]],
  ["typical_p", [1]],
]);

/** Keeps what the model allows, refuses what would change the answer, and drops the rest. */
export function sortExtraFields(
  fields: JsonObject,
  allowed: ReadonlySet<string>,
  dropped: Dropped,
): JsonObject {
  const kept: [string, unknown][] = [];
  for (const [name, value] of Object.entries(fields)) {
    if (value === null) continue;
    if (allowed.has(name)) kept.push([name, value]);
    else if (!CHANGES_THE_ANSWER.has(name)) dropped.add(name);
    else if (!isNeutral(name, value)) throw unsupported(name, "is not supported for this model");
  }
  return Object.fromEntries(kept);
}

function isNeutral(name: string, value: unknown): boolean {
  const isEmpty = Array.isArray(value) ? value.length === 0 : !value;
  return (isEmpty && name !== "n") || (NEUTRAL_VALUES.get(name)?.includes(value) ?? false);
}
