import { mayReachEngine } from "../../proto/config/engine-fields.ts";
import { unsupported } from "../core/errors.ts";
import { isHarmless } from "../core/harmless-fields.ts";
import type { JsonObject } from "../core/request.ts";
import type { Leeway } from "./degrade.ts";

const MAX_NAME_LENGTH = 64;

/** Fields that do nothing at a certain value, as many clients send by default. */
const NEUTRAL_VALUES: readonly [unknown, string][] = [
  [
    false,
    `continue_final_message echo ignore_eos include_stop_str_in_output no_stop_trim
     return_hidden_states return_routed_experts return_token_ids return_tokens
     return_tokens_as_token_ids use_beam_search`,
  ],
  [
    true,
    `add_generation_prompt include_reasoning separate_reasoning skip_special_tokens
     spaces_between_special_tokens`,
  ],
  [
    0,
    `dry_multiplier dynatemp_range min_p min_tokens mirostat n_probs prompt_logprobs top_k
     top_logprobs top_n_sigma xtc_probability`,
  ],
  [1, "best_of length_penalty n_cmpl repeat_penalty repetition_penalty typical_p"],
  [-1, "reasoning_budget_tokens top_k top_n_sigma"],
  ["", "ebnf grammar guided_grammar guided_regex lora_path regex suffix"],
  [{ type: "text" }, "response_format"],
  [{ type: "disabled" }, "resumption"],
  [{ enabled: false }, "multi_agent"],
];

const NEUTRAL = new Set(
  NEUTRAL_VALUES.flatMap(([value, names]) => names.split(/\s+/).map((name) => pair(name, value))),
);

/** Services of OpenAI and Anthropic. An engine would ignore them, so `allowFields` is no remedy. */
const HOSTED_FIELDS = new Set(
  `audio billing_policy compaction container moderation multi_agent resumption thread
   web_search_options`.split(/\s+/),
);

/** Keeps what the model allows, drops what is known to be harmless, and refuses all else. */
export function sortExtraFields(
  fields: JsonObject,
  allowed: ReadonlySet<string>,
  { ignorable, dropped }: Leeway,
  takesAllowFields: boolean,
): JsonObject {
  const kept: [string, unknown][] = [];
  for (const [name, value] of Object.entries(fields)) {
    if (value === null) continue;
    if (allowed.has(name)) kept.push([name, value]);
    else if (isHarmless(name) || ignorable.includes(name)) dropped.add(name);
    else if (!isNeutral(name, value)) throw refusal(name, takesAllowFields);
  }
  return Object.fromEntries(kept);
}

function refusal(name: string, takesAllowFields: boolean): Error {
  const mayPass = takesAllowFields && mayReachEngine(name) && !HOSTED_FIELDS.has(name);
  const remedy = mayPass
    ? "pass it on with the model's allowFields, or drop it with the policy's ignoreFields"
    : "have it dropped with the policy's ignoreFields";
  const advice = name === "documents" ? "Put their text in a message" : "Leave it out";
  return unsupported(
    name.slice(0, MAX_NAME_LENGTH),
    `would not reach this model, and could change the answer. ${advice}. The operator can ${remedy}`,
  );
}

function isNeutral(name: string, value: unknown): boolean {
  return Array.isArray(value) ? value.length === 0 : NEUTRAL.has(pair(name, value));
}

function pair(name: string, value: unknown): string {
  return JSON.stringify([name, value]);
}
