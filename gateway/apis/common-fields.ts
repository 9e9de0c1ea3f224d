import { z } from "zod";
import { unsupported } from "../core/errors.ts";
import type { JsonObject } from "../core/request.ts";
import { type AskedRequest, nameFields, namesIn, unreadFields } from "./caller-names.ts";
import { freeObject, listOf, optional } from "./fields.ts";
import { askedPriority, tierFields } from "./service-tier.ts";

const MAX_STOP_STRINGS = 16;
const MAX_STOP_LENGTH = 256;
const MAX_BIASED_TOKENS = 1024;

const outputLimit = optional(z.int().min(1));
const penalty = optional(z.number().min(-2).max(2));
const tokenId = z.string().regex(/^\d{1,9}$/);
export const stopList = optional(listOf(z.string().max(MAX_STOP_LENGTH), MAX_STOP_STRINGS));

/** The fields that every API takes. */
export const commonFields = z.object({
  model: z.string(),
  stream: optional(z.boolean()),
  stream_options: optional(
    z.object({ include_usage: optional(z.boolean()), include_obfuscation: optional(z.boolean()) }),
  ),
  max_tokens: outputLimit,
  max_completion_tokens: outputLimit,
  max_output_tokens: outputLimit,
  max_new_tokens: outputLimit,
  // llama.cpp's spelling, where -1 means no limit.
  n_predict: optional(z.union([z.literal(-1), z.int().min(1)], "expected -1, or at least 1")),
  temperature: optional(z.number().min(0).max(2)),
  top_p: optional(z.number().min(0).max(1)),
  // Seeds are 64 bits wide, which is past the range that z.int() accepts.
  seed: optional(z.number().refine(Number.isInteger, "expected a whole number")),
  presence_penalty: penalty,
  frequency_penalty: penalty,
  logit_bias: optional(
    freeObject
      .refine((biases) => Object.keys(biases).length <= MAX_BIASED_TOKENS, "too many tokens")
      .pipe(z.record(tokenId, z.number().min(-100).max(100), "expected token ids as keys")),
  ),
  stop: z.preprocess((stop) => (typeof stop === "string" ? [stop] : stop), stopList).optional(),
  n: optional(z.int().min(1)),
  ...nameFields.shape,
  ...tierFields.shape,
  // Labels are read apart from the request, so that no engine can be given them.
  kvfence: z.unknown().optional(),
});

export type CommonFields = z.output<typeof commonFields>;

/** Everything in a request but its input. `known` is the schema that `fields` came from. */
export function commonRequest(
  fields: CommonFields,
  body: JsonObject,
  known: z.ZodObject,
  hasChoices = false,
): Omit<AskedRequest, "input"> {
  if (!hasChoices && (fields.n ?? 1) > 1) {
    throw unsupported("n", "must be 1 in this API. Use chat completions for several choices");
  }
  return {
    model: fields.model,
    sampling: {
      temperature: fields.temperature,
      topP: fields.top_p,
      seed: fields.seed,
      presencePenalty: fields.presence_penalty,
      frequencyPenalty: fields.frequency_penalty,
      logitBias: fields.logit_bias,
    },
    stop: (fields.stop ?? []).filter((stop) => stop !== "").map((stop) => stop.toWellFormed()),
    maxOutputTokens: smallestLimit(fields),
    narrowing: namesIn(fields),
    priority: askedPriority(fields),
    extraFields: Object.fromEntries(unreadFields(body, known)),
  };
}

function smallestLimit(fields: CommonFields): number | undefined {
  const limits = [
    fields.max_tokens,
    fields.max_completion_tokens,
    fields.max_output_tokens,
    fields.max_new_tokens,
    fields.n_predict,
  ].filter((limit): limit is number => limit !== undefined && limit > 0);
  return limits.length > 0 ? Math.min(...limits) : undefined;
}
