import type { HttpModel } from "../../../proto/config/models.ts";
import { readTextFile } from "../../../proto/input/text-file.ts";
import type { InferenceRequest } from "../../core/request.ts";
import type { Engine, Lacks } from "../replica.ts";
import { PoolingReplica } from "./modes/pooling/replica.ts";
import { HttpReplica } from "./replica.ts";
import { type Connect, EngineClient } from "./wire/client/client.ts";
import { Adapter } from "./wire/generation/adapter.ts";
import { DIALECTS } from "./wire/request/dialects.ts";

/** The engines `vllm`, `sglang`, `llamacpp` and `openai`. */
export function httpEngine(given: HttpModel, modelName: string, connect?: Connect): Engine {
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
        keepsConnections: DIALECTS[entry.engine].keepsConnections,
        clock: context.clock,
        connect,
      });
      client.rank = context.rank || undefined;
      const Kind = entry.task === "generate" ? HttpReplica : PoolingReplica;
      return new Kind(new Adapter(entry, client, context), context);
    },
    allowedFields: new Set(entry.allowFields),
    lacks: (request) => lacksOf(entry, request),
  };
}

function lacksOf(entry: HttpModel, { input }: InferenceRequest): Lacks {
  const dialect = DIALECTS[entry.engine];
  return {
    // Without ids for them, an engine's media cache cannot be kept apart for each caller.
    // Nor can an image's time be foreseen, as lanes need.
    images: !entry.images || entry.lanes.length > 0 || dialect.imageIdsSince === undefined,
    logprobs: input.kind === "chat" && input.tools.length > 0 && !dialect.takesLogprobsWithTools,
    continuation: dialect.continuingFields === undefined,
  };
}
