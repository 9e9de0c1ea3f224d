// The one list of what a request may hold that neither reaches a model nor changes what it would write.

const words = (text: string): string[] => text.trim().split(/\s+/);

/** At the top of a body. */
const FIELDS = [
  // Records, accounts and tracing.
  `access_programs anthropic_beta anthropic_version betas chat_id client_metadata custom_labels
   diagnostics fallback_credit_token id inference_geo litellm_metadata litellm_session_id
   litellm_trace_id metadata request_id rid storage_routing store`,
  // When, where and how fast the work is done.
  `backend_sampling background background_options bootstrap_host bootstrap_port bootstrap_room
   data_parallel_rank fallbacks keep_alive prediction priority routed_dp_rank routing_key
   server_timeout_minutes speed sse_ping_interval stream_interval stream_reasoning`,
  // Caching, which only the operator controls.
  `cache_prompt ec_transfer_params id_slot kv_transfer_params mm_hashes n_cache_reuse
   promptCacheKey prompt_cache_options prompt_cache_retention session_id`,
  // Leave to shorten a prompt. Here the model reads all of it, or it is refused as too long.
  "context_management n_discard n_keep truncation truncation_side",
  // Reports on a reply.
  `reasoningSummary response_fields return_cached_tokens_details return_meta_info return_progress
   timings_per_token usage verbose`,
  // Claude Code's auto mode asks Anthropic to judge its calls, and with no verdict judges them itself.
  "safeguards",
  // Settings of OpenAI's own models and hosted tools, which no engine reads.
  "max_tool_calls textVerbosity verbosity",
].flatMap(words);

/** Below the top, in any object: ids, labels, cache hints and what an SDK adds to a reply. */
const KEYS = `agent annotations async block_binding cache_control caller created_at display
  eager_input_streaming id index internal_chat_message_metadata_passthrough logprobs media_type metadata
  parsed parsed_arguments phase prompt_cache_breakpoint status timestamp transformations type`;

/** Below the top, in one place. */
const PATHS = `image.context_compression input.name input.namespace input.role
  reasoning.context reasoning.generate_summary reasoning.summary
  stream_options.continuous_usage_stats stream_options.reasoning_summary_delivery`;

const HARMLESS_NAMES = new Set([...FIELDS, ...words(PATHS)]);
const HARMLESS_KEYS = new Set(words(KEYS));

/** `name` is a field, or a path with no indexes such as `messages.content.cache_control`. */
export function isHarmless(name: string): boolean {
  return HARMLESS_NAMES.has(name);
}

export function isHarmlessKey(key: string): boolean {
  return HARMLESS_KEYS.has(key);
}
