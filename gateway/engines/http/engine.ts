import { canTakePlugin, type HttpModel, splitsPrefill } from "../../../proto/config/models.ts";
import { readTextFile } from "../../../proto/input/text-file.ts";
import type { InferenceRequest } from "../../core/request.ts";
import type { Engine, Lacks } from "../replica.ts";
import type { IsolationMode, ModeParts } from "./modes/base/mode.ts";
import { MarkerMode } from "./modes/marker/marker.ts";
import { PluginClient } from "./modes/plugin/client.ts";
import { PluginMode } from "./modes/plugin/plugin.ts";
import { PoolingMode } from "./modes/pooling/pooling.ts";
import { SaltMode } from "./modes/salt/salt.ts";
import { CacheOffMode } from "./modes/uncached/cache-off.ts";
import { UncachedMode } from "./modes/uncached/uncached.ts";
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
      return new HttpReplica(new Adapter(entry, client, context), context, chooseModes);
    },
    allowedFields: new Set(entry.allowFields),
    lacks: (request) => lacksOf(entry, request),
  };
}

/** In the order in which they are offered a request. */
export function chooseModes(parts: ModeParts): IsolationMode[] {
  const { entry, dialect } = parts.adapter;
  if (entry.task !== "generate") return [new PoolingMode(parts)];
  if (!dialect.hasSalt) {
    if (entry.cache === "none") return [new CacheOffMode(parts)];
    return [new MarkerMode(parts), new UncachedMode(parts)];
  }
  if (!canTakePlugin(entry)) return [new MarkerMode(parts), new SaltMode(parts)];
  const plugin = new PluginMode(parts);
  return [plugin, new MarkerMode(parts, () => plugin.isExpected), new SaltMode(parts)];
}

export async function hasPlugin({ entry, client }: Adapter, signal: AbortSignal): Promise<boolean> {
  return (
    canTakePlugin(entry) && (await new PluginClient(entry, client).status(signal)) !== undefined
  );
}

function lacksOf(entry: HttpModel, { input }: InferenceRequest): Lacks {
  const dialect = DIALECTS[entry.engine];
  return {
    // Without ids for them, an engine's media cache cannot be kept apart for each caller.
    // Nor can an image's time be foreseen, as lanes need.
    images: !entry.images || entry.lanes.length > 0 || dialect.imageIdsSince === undefined,
    logprobs: input.kind === "chat" && input.tools.length > 0 && !dialect.takesLogprobsWithTools,
    tokenIds: dialect.vocabularyCheck === undefined,
    // Lanes cannot foresee the time that scoring takes, and a decoder scores nothing that it was handed.
    echo: !dialect.echoes || entry.lanes.length > 0 || splitsPrefill(entry),
    continuation: dialect.continuingFields === undefined,
    bareEnding:
      input.kind === "chat" &&
      input.opensNoTurn &&
      !dialect.endsBareAfter?.(input.messages.at(-1)?.role),
  };
}
