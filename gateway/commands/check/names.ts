import type { Config } from "../../../proto/config/config.ts";
import { withHiddenEscaped } from "../../../proto/report/printable.ts";
import { isHarmless, isHarmlessKey } from "../../core/harmless-fields.ts";

const MAX_NAME_LENGTH = 128;
export const HIDDEN = "<hidden>";

/** Of the client APIs and the engines. One that is missing here is hidden, and nothing else changes. */
const PUBLISHED_NAMES = new Set(
  `add_generation_prompt add_special_tokens arguments audio bad_words best_of body budget_tokens
  cache_salt call_id chat_template chat_template_kwargs citations code_execution code_interpreter
  computer computer_use_preview container content continue_final_message conversation data description
  detail dimensions document documents ebnf echo effort enable_thinking encoding_format extra_body
  file file_search format frequency_penalty function function_call functions grammar guided_choice
  guided_grammar guided_json guided_regex ignore_eos image image_generation image_url images include
  include_stop_str_in_output input input_audio input_file input_image input_schema instruct instruction
  instructions item_reference json_schema kvfence labels length_penalty logit_bias logits_processors
  lora_path max_completion_tokens max_output_tokens max_tokens mcp mcp_servers messages min_p
  min_tokens mirostat mm_processor_kwargs modalities model n name output output_config output_format
  parallel_tool_calls parameters prefill presence_penalty previous_response_id prompt prompt_cache_key
  prompt_logprobs query reasoning reasoning_content reasoning_effort regex repeat_penalty
  repetition_penalty response_format role safety_identifier schema seed service_tier
  skip_special_tokens source stop stop_sequences stop_token_ids stream stream_options strict
  structured_outputs suffix system temperature text thinking tool_call_id tool_calls tool_choice tools
  top_k top_logprobs top_n top_p truncate_prompt_tokens typical_p url use_beam_search user user_id
  video_url web_fetch web_search web_search_options web_search_preview
  Kvfence-Labels Kvfence-New-Session Kvfence-Session`.split(/\s+/),
);

/** A caller can put anything in a name, so only those that are known to be no secret are printed. */
export class Names {
  readonly #configured: ReadonlySet<string>;
  readonly #showsAll: boolean;

  constructor({ models, policies }: Config, showsAll: boolean) {
    const listed = [
      ...Object.values(models).flatMap((entry) =>
        "allowFields" in entry ? entry.allowFields : [],
      ),
      ...Object.values(policies).flatMap(({ ignoreFields }) => ignoreFields ?? []),
    ];
    this.#configured = new Set(listed);
    this.#showsAll = showsAll;
  }

  /** A field's path, without its indexes. */
  field(path: string): string {
    const plain = path.replace(/\[\d{1,7}\]/g, "");
    if (this.#configured.has(plain) || isHarmless(plain)) return plain;
    if (this.#showsAll) return this.other(plain);
    const isKnown = (name: string): boolean =>
      PUBLISHED_NAMES.has(name) || isHarmless(name) || isHarmlessKey(name);
    const names = plain.split(".");
    const firstUnknown = names.findIndex((name) => !isKnown(name));
    return firstUnknown < 0 ? plain : [...names.slice(0, firstUnknown), HIDDEN].join(".");
  }

  /** A tenant, model or route that the config does not have. */
  other(name: string): string {
    if (!this.#showsAll) return HIDDEN;
    return withHiddenEscaped(name.slice(0, MAX_NAME_LENGTH)).replaceAll("\n", "\\n");
  }
}
