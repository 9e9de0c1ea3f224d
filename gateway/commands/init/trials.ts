// What an engine does not list is learnt from a few requests of one token, which hold no caller's text.

import { z } from "zod";
import type { Task } from "../../../proto/config/models.ts";
import { parseJson } from "../../../proto/support/json.ts";
import { StatusError, unlessRefused } from "../../engines/http/wire/client/engine-errors.ts";
import type { Adapter } from "../../engines/http/wire/generation/adapter.ts";
import { jsonBytes } from "../../engines/http/wire/request/request-body.ts";

export interface MissingFlag {
  readonly flag: string;
  /** Completes "without it, …". */
  readonly cost: string;
}

export interface LaunchFlags {
  readonly hasCache: boolean;
  readonly missingFlags: readonly MissingFlag[];
}

interface Trial {
  readonly task: Task;
  readonly path: string;
  readonly fields: object;
}

const CHAT: Trial = {
  task: "generate",
  path: "/v1/chat/completions",
  fields: { messages: [{ role: "user", content: "a" }], max_tokens: 1 },
};
const TEXT: Trial = {
  task: "generate",
  path: "/v1/completions",
  fields: { prompt: "a", max_tokens: 1 },
};
const EMBEDDING: Trial = { task: "embeddings", path: "/v1/embeddings", fields: { input: "a" } };
const RERANK: Trial = {
  task: "rerank",
  path: "/v1/rerank",
  fields: { query: "a", documents: ["b"] },
};
const TOOLS = [{ type: "function", function: { name: "note", parameters: { type: "object" } } }];

const NO_CACHE = "no prompt is reused";
const NO_COUNTER = "hits are not reported, so the probe must time them and the plugin is unproven";
const NO_TOOLS = "the model cannot call tools";

const counterSchema = z.object({ usage: z.object({ prompt_tokens_details: z.object({}) }) });

const sglangSchema = z.object({
  disable_radix_cache: z.boolean(),
  enable_cache_report: z.boolean(),
  tool_call_parser: z.string().nullish(),
});

export async function findTask(adapter: Adapter, signal: AbortSignal): Promise<Task> {
  const { engine, upstreamModel } = adapter.entry;
  // vLLM ranks with any model that embeds, and llama.cpp embeds with any that ranks.
  const pooling = engine === "llamacpp" ? [RERANK, EMBEDDING] : [EMBEDDING, RERANK];
  for (const trial of [CHAT, TEXT, ...pooling]) {
    if ((await send(adapter, trial, signal)) !== undefined) return trial.task;
  }
  throw new Error(
    `the model ${JSON.stringify(upstreamModel)} refused a chat, a completion, an embedding and a ` +
      "rerank. The engine's log says why. To leave it out, name the others with --model.",
  );
}

export function readLaunchFlags(adapter: Adapter, signal: AbortSignal): Promise<LaunchFlags> {
  const { engine } = adapter.entry;
  if (engine === "vllm") return readVllm(adapter, signal);
  if (engine === "sglang") return readSglang(adapter, signal);
  // It isolates no decoder that embeds or ranks, and an encoder has no cache.
  const hasCache = engine !== "llamacpp" || adapter.generates;
  return Promise.resolve({ hasCache, missingFlags: [] });
}

async function readVllm(adapter: Adapter, signal: AbortSignal): Promise<LaunchFlags> {
  const metrics = await get(adapter, "/metrics", signal);
  const hasCache = !/^vllm:cache_config_info\{.*enable_prefix_caching="False"/m.test(metrics);
  const missingFlags: MissingFlag[] = [];
  if (!adapter.generates) return { hasCache, missingFlags };
  if (!hasCache) missingFlags.push({ flag: "--enable-prefix-caching", cost: NO_CACHE });

  const reply = await send(adapter, CHAT, signal);
  if (reply === undefined) {
    missingFlags.push({ flag: "--chat-template FILE", cost: "the model cannot chat" });
    return { hasCache, missingFlags };
  }
  if (hasCache && !counterSchema.safeParse(parseJson(reply)).success) {
    missingFlags.push({ flag: "--enable-prompt-tokens-details", cost: NO_COUNTER });
  }
  const withTools = { ...CHAT, fields: { ...CHAT.fields, tools: TOOLS } };
  if ((await send(adapter, withTools, signal)) === undefined) {
    missingFlags.push({
      flag: "--enable-auto-tool-choice --tool-call-parser NAME",
      cost: NO_TOOLS,
    });
  }
  return { hasCache, missingFlags };
}

async function readSglang(adapter: Adapter, signal: AbortSignal): Promise<LaunchFlags> {
  const info = sglangSchema.safeParse(parseJson(await get(adapter, "/server_info", signal))).data;
  const hasCache = !info?.disable_radix_cache;
  const missingFlags: MissingFlag[] = [];
  if (info === undefined || !adapter.generates) return { hasCache, missingFlags };
  if (hasCache && !info.enable_cache_report) {
    missingFlags.push({ flag: "--enable-cache-report", cost: NO_COUNTER });
  }
  if (!info.tool_call_parser)
    missingFlags.push({ flag: "--tool-call-parser NAME", cost: NO_TOOLS });
  return { hasCache, missingFlags };
}

async function get({ client, entry }: Adapter, path: string, signal: AbortSignal): Promise<string> {
  return (await client.readUnlessRefused({ path, timeoutMs: entry.probeTimeoutMs }, signal)) ?? "";
}

/** Nothing if the model refuses it. */
function send(
  { client, entry }: Adapter,
  { path, fields }: Trial,
  signal: AbortSignal,
): Promise<string | undefined> {
  const body = jsonBytes({ model: entry.upstreamModel, ...fields });
  return client.read({ path, body, timeoutMs: entry.probeTimeoutMs }, signal).catch((error) => {
    // Some servers list their models to anyone, and ask for the key only here.
    if (error instanceof StatusError && error.engineStatus === 401) throw error;
    return unlessRefused(error);
  });
}
