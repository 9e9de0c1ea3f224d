import { z } from "zod";
import { unsupported } from "../../core/errors.ts";
import { RawText, TextHolder } from "../../core/raw-text.ts";
import type { JsonObject } from "../../core/request.ts";
import type { ParsedRequest } from "../api.ts";
import { commonFields, commonRequest } from "../common-fields.ts";
import { optional, parseFields, textField } from "../fields.ts";
import { Omissions } from "../omissions.ts";
import { CompletionRenderer } from "./completion-reply.ts";
import { replySettingsOf } from "./reply.ts";

/** The limit that OpenAI documents for a text completion that names none. */
const DEFAULT_OUTPUT_TOKENS = 16;

const completionSchema = commonFields.extend({
  prompt: textField.refine(({ length }) => length > 0, "expected some text"),
  logprobs: optional(z.int().min(0).max(20)),
});

/** `POST /v1/completions`. */
export function parseCompletion(body: JsonObject): ParsedRequest {
  const fields = parseFields(completionSchema, { ...body, prompt: onePrompt(body.prompt) });
  const request = commonRequest(fields, body, completionSchema);
  const { prompt } = fields;
  const omissions = new Omissions();
  omissions.addUnreadSettings(body, fields);
  return {
    request: {
      ...request,
      input:
        prompt instanceof RawText
          ? TextHolder.of({ kind: "text" }, "text", prompt)
          : { kind: "text", text: prompt },
      maxOutputTokens: request.maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS,
      topLogprobs: fields.logprobs,
      unmet: omissions.unmetIn([]),
    },
    dropped: omissions.dropped,
    isStreamed: fields.stream ?? false,
    wantsObfuscation: fields.stream_options?.include_obfuscation,
    renderer: new CompletionRenderer(replySettingsOf(fields, fields.logprobs)),
  };
}

function onePrompt(prompt: unknown): unknown {
  if (!Array.isArray(prompt)) return prompt;
  if (prompt.length === 1 && typeof prompt[0] === "string") return prompt[0];
  throw unsupported("prompt", "must be one text, not a batch or token ids");
}
