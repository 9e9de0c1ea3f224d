const words = (text: string): string[] => text.trim().split(/\s+/);

/** Fields that choose a cache, a slot or a replica, change the prompt, or report on any of those. */
const STEERING_FIELDS = new Set(
  words(`add_generation_prompt add_special_tokens cache_prompt cache_salt conversation
    continue_final_message custom_logit_processor custom_params documents echo extra_key id_slot
    input_embeds input_ids logits_processors n_cache_reuse n_discard n_keep nvext priority
    request_id response_fields rid routing_key sse_ping_interval timings_per_token
    truncate_prompt_tokens truncation_side uuid verbose vllm_xargs`),
);

/** Fields that bring text of their own, or name a URL that an engine would fetch. */
const SOURCE_FIELDS = new Set(
  words(`audio_data generation_prompt image_data mcp_servers multimodal_data previous_input_messages
    video_data`),
);

const STEERING_PATTERN =
  /^(bootstrap|chat_template|lora|media|mm_|prompt|return_|session|speculative)|(_kwargs|_rank|_transfer_params)$/;

/** Fields that the gateway writes itself, or that would give a reply more than one choice. */
const GATEWAY_FIELDS = new Set(
  words(`best_of functions messages model n n_cmpl reasoning_effort response_format stream
    stream_options suffix tool_choice tools`),
);

/** Whether `allowFields` may name this field. */
export function mayReachEngine(field: string): boolean {
  const isListed = [STEERING_FIELDS, SOURCE_FIELDS, GATEWAY_FIELDS].some((set) => set.has(field));
  return !isListed && !STEERING_PATTERN.test(field);
}
