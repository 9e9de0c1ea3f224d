// What is unknown is refused, so a field that an SDK gains shows up here as a new refusal.
import { beforeAll, expect, test } from "vitest";
import { limitsSchema } from "../../proto/config/limits.ts";
import { policySchema } from "../../proto/config/policies.ts";
import { merged, plainBody, sdkVariants } from "../../testing/sdk-requests.ts";
import { isHarmless } from "../core/harmless-fields.ts";
import { applyPolicy } from "../pipeline/policy.ts";
import { CLIENT_APIS } from "./routes.ts";

const limits = limitsSchema.parse({});
const caller = { identity: {}, policy: policySchema.parse({}) };
const engine = { allowedFields: new Set(), lacks: () => ({}) };
const offer = { name: "m", model: { task: "generate", engine } };

/** Each of these was looked at. Read a new one, list it as harmless, or add it here. */
const REFUSED = {
  "chat/completions": `audio content.file content.input_audio images invalid:top_logprobs
    messages.audio modalities moderation web_search_options`,
  completions: `suffix`,
  responses: `content.input_audio content.input_file content.input_video_reference conversation
    images input input.apply_patch_call input.apply_patch_call_output input.clock_call
    input.clock_call_output input.code_interpreter_call input.compaction input.compaction_trigger
    input.computer_call input.computer_call_output input.content.file_id input.file_search_call
    input.image_generation_call input.local_shell_call input.local_shell_call_output
    input.mcp_approval_request input.mcp_approval_response input.mcp_call input.mcp_list_tools
    input.multi_agent_call input.multi_agent_call_output input.output.file_id input.program
    input.program_output input.reasoning.experimental input.reasoning_deadline input.shell_call
    input.shell_call_output input.tool_search_call input.tools.add.reference.server_label
    input.tools.remove.server_label input.tools.replace.reference.server_label
    input.video_metadata_call input.video_metadata_call_output input.video_read_call
    input.video_read_call_output input.web_search_call moderation multi_agent previous_response_id
    prompt reasoning.experimental reasoning.mode tool_choice tools.allowed_callers
    tools.apply_patch tools.clock tools.code_interpreter tools.computer tools.computer_use_preview
    tools.file_search tools.image_generation tools.local_shell tools.mcp
    tools.programmatic_tool_calling tools.shell tools.video_read tools.web_search
    tools.web_search_2025_08_26 tools.web_search_preview tools.web_search_preview_2025_03_11`,
  messages: `billing_policy compaction container content.advisor_tool_result
    content.bash_code_execution_tool_result content.browser_state
    content.code_execution_tool_result content.compaction content.container_upload content.document
    content.fallback content.image content.mcp_tool_listing content.mcp_tool_result
    content.mcp_tool_use content.redacted_thinking content.search_result content.server_tool_use
    content.text_editor_code_execution_tool_result content.thinking content.tool_addition
    content.tool_removal content.tool_result content.tool_search_tool_result content.tool_use
    content.web_fetch_tool_result content.web_search_tool_result images mcp_servers
    messages.content.citations messages.content.content.citations
    messages.content.content.content.citations messages.content.content.source.content.citations
    messages.content.encrypted_content messages.content.signature
    messages.content.source.content.citations messages.content.toolset_name
    output_config.task_budget prefill resumption system.citations thread tools.advisor_20260301
    tools.allowed_callers tools.bash_20241022 tools.bash_20250124 tools.browser_toolset_20260801
    tools.code_execution_20250522 tools.code_execution_20250825 tools.code_execution_20260120
    tools.code_execution_20260521 tools.computer_20241022 tools.computer_20250124
    tools.computer_20251124 tools.computer_toolset_20260801 tools.mcp_tool_reference
    tools.mcp_toolset tools.mcp_toolset_reference tools.memory_20250818 tools.text_editor_20241022
    tools.text_editor_20250124 tools.text_editor_20250429 tools.text_editor_20250728
    tools.wait_20261101 tools.web_fetch_20250910 tools.web_fetch_20260209 tools.web_fetch_20260309
    tools.web_fetch_20260318 tools.web_search_20250305 tools.web_search_20260209
    tools.web_search_20260318 user_profile_id workspace_id`,
};

/** What the fields that are dropped whole may hold. A new part could ask for more than they do. */
const INSIDE_HARMLESS = `access_programs.cyber background_options.completion_window
  background_options.continuation_id context_management.compact_threshold context_management.edits
  context_management.type diagnostics.previous_message_id fallback_credit_token.mode
  fallback_credit_token.token metadata.user_id prediction.content
  prediction.type prompt_cache_options.comparison_response_id prompt_cache_options.mode
  prompt_cache_options.prewarm prompt_cache_options.ttl storage_routing.routing_key`;

let variants;
beforeAll(() => {
  variants = sdkVariants();
});

/** Every reason for which a body is refused, since the first would hide the rest. */
function refusalsOf(api, body) {
  const found = [];
  try {
    const { request } = CLIENT_APIS.get(`/v1/${api}`).parse({ model: "m", ...body }, limits);
    found.push(...(request.unmet ?? []));
    applyPolicy({ ...request, unmet: [] }, caller, offer, new Set());
  } catch (error) {
    if (error.status !== 400 && error.code !== "item_not_found") throw error;
    const name = error.param.replace(/\[\d+\]/g, "");
    found.push(/^unsupported_parameter$|_not_found$/.test(error.code) ? name : `invalid:${name}`);
  }
  return found;
}

test.each(Object.keys(REFUSED))("every field, item and part of %s has been placed", (api) => {
  const bodies = variants[api].map(([, part]) => merged(plainBody(api), part));
  const refused = new Set(bodies.flatMap((body) => refusalsOf(api, body)));
  expect([...refused].sort()).toEqual(REFUSED[api].trim().split(/\s+/));
});

test("so has each part of a field that is listed as harmless", () => {
  const paths = Object.values(variants).flatMap((list) => list.map(([path]) => path.split(".")));
  const inside = paths.filter(([field, part]) => part && isHarmless(field));
  const names = new Set(inside.map(([field, part]) => `${field}.${part}`));
  expect([...names].sort()).toEqual(INSIDE_HARMLESS.trim().split(/\s+/));
});
