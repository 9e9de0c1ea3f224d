import type { HttpModel } from "../../../proto/config/models.ts";
import { readTextFile } from "../../../proto/input/text-file.ts";
import { unsupported } from "../../core/errors.ts";
import type { InferenceRequest } from "../../core/request.ts";
import type { Engine } from "../replica.ts";
import { Adapter } from "./adapter.ts";
import { EngineClient } from "./client.ts";
import { DIALECTS, type Dialect } from "./dialects.ts";
import { HttpReplica } from "./replica.ts";

/** The engines `vllm`, `sglang`, `llamacpp` and `openai`. */
export function httpEngine(given: HttpModel, modelName: string): Engine {
  const entry = { ...given, upstreamModel: given.upstreamModel ?? modelName };
  const certificateAuthority = entry.caFile && readTextFile(entry.caFile);
  return {
    replicaAt(context) {
      const client = new EngineClient({
        url: context.url,
        hostname: context.hostname,
        apiKey: entry.apiKey,
        certificateAuthority,
        connectTimeoutMs: context.limits.connectTimeoutMs,
      });
      client.rank = context.rank || undefined;
      return new HttpReplica(new Adapter(entry, client), context);
    },
    allowedFields: new Set(entry.allowFields),
    checkSupport: (request) => checkSupport(DIALECTS[entry.engine], request),
  };
}

function checkSupport(dialect: Dialect, { input, topLogprobs }: InferenceRequest): void {
  const hasTools = input.kind === "chat" && input.tools.length > 0;
  if (hasTools && topLogprobs !== undefined && !dialect.takesLogprobsWithTools) {
    throw unsupported("logprobs", "cannot be used together with tools on this engine");
  }
  const parts =
    input.kind === "chat"
      ? input.messages.flatMap(({ content }) => (typeof content === "string" ? [] : content))
      : [];
  for (const part of parts) {
    if (part.kind !== "image") continue;
    if (dialect.imageIdsSince === undefined) {
      throw unsupported(
        "image_url",
        "is refused: this engine's media cache cannot be kept apart for each caller",
      );
    }
    // The engine would fetch any other URL from inside the operator's network, and cache it.
    if (!part.url.startsWith("data:image/")) throw unsupported("image_url", "must be a data: URL");
  }
}
