import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import type { JsonObject, TextInput } from "../../core/request.ts";
import type { ParsedRequest } from "../api.ts";
import { commonFields, commonRequest } from "../common-fields.ts";
import { invalid, optional, parseFields } from "../fields.ts";
import { Omissions } from "../omissions.ts";
import { renderingOf } from "./choices.ts";
import { CompletionRenderer } from "./completion-reply.ts";
import { promptsOf } from "./prompts.ts";
import { replySettingsOf } from "./reply.ts";

/** The limit that OpenAI documents for a text completion that names none. */
const DEFAULT_OUTPUT_TOKENS = 16;

const alternativeCount = optional(z.int().min(0).max(20));

const completionSchema = commonFields.extend({
  prompt: z.unknown().optional(),
  max_tokens: optional(z.int().min(0)),
  echo: optional(z.boolean()),
  logprobs: alternativeCount,
  prompt_logprobs: alternativeCount,
});

type CompletionFields = z.output<typeof completionSchema>;

/** `POST /v1/completions`. */
export function parseCompletion(body: JsonObject, limits: Limits): ParsedRequest {
  const fields = parseFields(completionSchema, body);
  const inputs = promptsOf(fields.prompt, limits.maxChoices);
  if (body.suffix && inputs.length > 1) throw invalid("suffix", "needs one prompt, not a list");
  const request = commonRequest(fields, body, completionSchema, true);
  const { echo, logprobs } = fields;
  const maxOutputTokens =
    fields.max_tokens === 0 ? 0 : (request.maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS);
  if (maxOutputTokens === 0 && !echo) throw invalid("max_tokens", "can be 0 only with echo: true");
  if (echo) checkEchoedLength(inputs, fields.n ?? 1, limits);
  // Where the reply needs only the caller's text again, the gateway writes it, for every engine.
  const needsEngine = logprobs !== undefined || maxOutputTokens === 0 || !!inputs[0].tokenIds;

  const omissions = new Omissions();
  omissions.addUnreadSettings(body, fields);
  const settings = replySettingsOf(fields, logprobs);
  const rendererFor = (input: TextInput): CompletionRenderer =>
    new CompletionRenderer(settings, echo && !needsEngine ? input.text : "");
  const { renderer, choices } = renderingOf(inputs, fields.n, limits, rendererFor);
  return {
    request: Object.assign(request, {
      input: inputs[0],
      maxOutputTokens,
      topLogprobs: logprobs,
      echoes: echo && needsEngine,
      promptLogprobs: promptLogprobsOf(fields, maxOutputTokens, omissions),
      unmet: omissions.unmetIn([]),
    }),
    dropped: omissions.dropped,
    isStreamed: fields.stream ?? false,
    wantsObfuscation: fields.stream_options?.include_obfuscation,
    renderer,
    choices,
  };
}

function checkEchoedLength(inputs: readonly TextInput[], n: number, limits: Limits): void {
  if (n * inputs.reduce((sum, { text }) => sum + text.length, 0) <= limits.maxReplyBytes) return;
  throw invalid("echo", "the reply would be too large (limits.maxReplyBytes)");
}

/** vLLM gives these only in a whole reply, during which nothing shows that it is still at work. */
function promptLogprobsOf(
  { prompt_logprobs: count, stream }: CompletionFields,
  maxOutputTokens: number,
  { dropped }: Omissions,
): number | undefined {
  if (count === undefined) return undefined;
  // Some clients send 0 with every request. One that scores a prompt wants next to no output.
  const mostTokens = count === 0 ? 1 : DEFAULT_OUTPUT_TOKENS;
  if (!stream && maxOutputTokens <= mostTokens) return count;
  if (count > 0) {
    const needs = `needs stream: false, and max_tokens of at most ${mostTokens}`;
    throw invalid("prompt_logprobs", `${needs}. Otherwise use echo with logprobs`);
  }
  dropped.add("prompt_logprobs");
  return undefined;
}
