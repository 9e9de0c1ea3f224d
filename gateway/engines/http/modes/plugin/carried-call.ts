// vLLM's Rust frontend serves no plugin's routes, so there a call travels in a completion request.
// The plugin answers it in place of the model.

import { createHmac } from "node:crypto";
import { z } from "zod";
import type { HttpModel } from "../../../../../proto/config/models.ts";
import { parseJson } from "../../../../../proto/support/json.ts";
import { StatusError } from "../../wire/client/engine-errors.ts";
import { jsonBytes } from "../../wire/request/request-body.ts";

const completionSchema = z.object({ choices: z.tuple([z.object({ stop_reason: z.string() })]) });
const refusalSchema = z.object({ error: z.object({ status: z.int().default(400) }) });

/** It is signed with the API key, since some of vLLM's routes take requests without one. */
export function carryingBody(entry: HttpModel, action: string, fields: object = {}): Buffer {
  const body = JSON.stringify(fields);
  const signature = createHmac("sha256", entry.apiKey ?? "")
    .update(`${action}\n${body}`)
    .digest("hex");
  return jsonBytes({
    model: entry.upstreamModel,
    prompt: [0],
    max_tokens: 1,
    vllm_xargs: { kvfence_call: JSON.stringify({ action, body, signature }) },
  });
}

/** Gives what the plugin's route would have, and throws where it would have refused. */
export function carriedReply(completion: string): string {
  const reply = completionSchema.safeParse(parseJson(completion)).data?.choices[0].stop_reason;
  if (reply === undefined) throw new StatusError(404, "");
  const refusal = refusalSchema.safeParse(parseJson(reply)).data;
  if (refusal) throw new StatusError(refusal.error.status, reply);
  return reply;
}
