// What an engine takes without a word, and then crashes on or runs out of memory for.

import { z } from "zod";
import type { Limits } from "../../../../../proto/config/limits.ts";
import { parseJson } from "../../../../../proto/support/json.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import { GatewayError } from "../../../../core/errors.ts";
import { type InferenceRequest, scoresPerTokenOf } from "../../../../core/request.ts";
import { jsonBytes } from "../request/request-body.ts";
import type { Adapter } from "./adapter.ts";

/** A prompt of the greatest length may have this many log probabilities for each token. */
const SCORES_PER_TOKEN = 4;

const someTextSchema = z.object({ text: z.string().min(1) });

/** Rejects with a 400. For most requests there is nothing to wait for. */
export function checkPrompt(
  request: InferenceRequest,
  adapter: Adapter,
  limits: Limits,
  signal: Signal,
): Promise<void> | undefined {
  const { input } = request;
  if (input.kind === "chat") return undefined;
  if (input.tokenIds && adapter.dialect.vocabularyCheck === "gateway") {
    return checkVocabulary(input.tokenIds, adapter, signal);
  }
  return scoresPerTokenOf(request) > 0 ? checkScored(request, adapter, limits, signal) : undefined;
}

/** An id that the tokenizer can spell is one that text could have given too. */
async function checkVocabulary(
  ids: readonly number[],
  { client, entry }: Adapter,
  signal: Signal,
): Promise<void> {
  const highest = ids.reduce((most, id) => Math.max(most, id));
  // Twice, since some tokenizers drop a space that stands first.
  const fields = { tokens: [highest, highest], skip_special_tokens: false };
  const body = jsonBytes({ model: entry.upstreamModel, ...fields });
  const call = { path: "/v1/detokenize", body, timeoutMs: entry.probeTimeoutMs };
  const reply = await client.readUnlessRefused(call, signal);
  if (someTextSchema.safeParse(parseJson(reply ?? "")).success) return;
  const message = "prompt: the model server does not know one of these token ids.";
  throw new GatewayError("invalid_request", message, { param: "prompt" });
}

/** The engine holds a row of logits, as long as its vocabulary, for each token that it scores. */
async function checkScored(
  request: InferenceRequest,
  { renderer }: Adapter,
  { maxScoredTokens }: Limits,
  signal: Signal,
): Promise<void> {
  const { input } = request;
  const share = Math.min(1, SCORES_PER_TOKEN / scoresPerTokenOf(request));
  const mostTokens = Math.floor(share * maxScoredTokens);
  // A token has at least one byte, so a short text need not be counted.
  if (input.kind === "text" && Buffer.byteLength(input.text) <= mostTokens) return;
  if (((await renderer.countTokens(input, signal)) ?? Infinity) <= mostTokens) return;
  throw new GatewayError(
    "invalid_request",
    `With this many alternatives, a prompt may have ${mostTokens} tokens scored. Shorten it, ask ` +
      "for fewer, or have the operator raise limits.maxScoredTokens.",
    { param: "prompt" },
  );
}
