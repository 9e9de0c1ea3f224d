import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { HttpModel } from "../../../../../proto/config/models.ts";
import { parseJson } from "../../../../../proto/support/json.ts";
import type { Reserve } from "../../../../../proto/worker/generated/kvfence/v1/Reserve.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { Owner, PrefixOwner } from "../../../../isolation/ownership.ts";
import type { EngineClient } from "../../wire/client/client.ts";
import { malformed, unlessRefused } from "../../wire/client/engine-errors.ts";
import { termsFields } from "../../wire/request/plugin-dialects.ts";
import { adapterFields, jsonBytes } from "../../wire/request/request-body.ts";
import { carriedReply, carryingBody } from "./carried-call.ts";

/** The plugin answers between two steps of the engine, and a step can be a long prefill. */
const CONTROL_TIMEOUT_MS = 10_000;
const MAX_GROUPS_IN_CALL = 1000;

const count = z.int().nonnegative();

const statusSchema = z.object({
  protocol: z.literal(1),
  /** Changes when the plugin has lost what it was given. */
  instanceId: z.string(),
  blockTokens: count.positive(),
  /** Its room for public prompts and callers. */
  keptTokens: count,
  /** What each conversation takes of that beyond its length, on window and Mamba layers. */
  checkpoint: z.object({ tokens: count, maxFactor: count.positive() }).optional(),
  /** The operator's text. */
  publicTokens: count,
  /** It reads `morePartitions`, and pins applications' prefixes, which then take `prefixTokens`. */
  holdsPrefixes: z.boolean().optional(),
  prefixTokens: count.optional(),
  usedTokens: count,
  /** Host memory that it fences. The two counts above then cover that too. */
  tier: z.object({ tokens: count, usedTokens: count, chunkTokens: count }).optional(),
  /** With a tier, the part of its room that is on the GPU, where public prompts stay. */
  pinnableTokens: count.optional(),
  /** Whether there is a store that no budget or purge reaches, and its name. */
  hasExternalTier: z.boolean(),
  externalTier: z.string().max(500).optional(),
  /** It closes the caches of grammars and words too. */
  fencesText: z.boolean().optional(),
  /** It has a connector that carries blocks from a prefiller to a decoder. */
  canSplit: z.boolean().optional(),
  /** vLLM schedules by priority, and the plugin keeps that from caching uncomputed blocks. */
  ordersByPriority: z.boolean().optional(),
  /** How often LoRA adapters have been loaded. Absent where they can share no prompt. */
  adapterLoads: count.optional(),
});

const pinnedTokensSchema = z.record(z.string(), count);
const openingsSchema = z.object({ pinnedTokens: pinnedTokensSchema });
const renewalSchema = z.object({ held: z.record(z.string(), pinnedTokensSchema) });
const purgeSchema = z.object({ freedBlocks: count });
const warmupSchema = z.object({
  usage: z.object({
    prompt_tokens: count,
    prompt_tokens_details: z.object({ cached_tokens: count.nullish() }).nullish(),
  }),
});

export type PluginStatus = z.output<typeof statusSchema>;
/** By the opening's id. */
export type PinnedTokens = z.output<typeof pinnedTokensSchema>;

/** What the plugin is told of one request. With no owner, nothing of it is kept. */
export interface Terms {
  /** A warm-up that has one is an application's. */
  readonly owner?: Owner | PrefixOwner;
  /** The partitions that it may read. A warm-up writes to the first. */
  readonly partition?: string;
  readonly morePartitions?: readonly string[];
  /** It neither reads nor writes host memory. */
  readonly skipsTier?: true;
  /** The openings of one prefix form a group, and are renewed and released together. */
  readonly warmup?: { readonly opening: string; readonly group?: string; readonly ttlMs: number };
}

/** The plugin's routes, on one rank of one server. */
export class PluginClient {
  readonly #entry: HttpModel;
  readonly #client: EngineClient;

  constructor(entry: HttpModel, client: EngineClient) {
    this.#entry = entry;
    this.#client = client;
  }

  /** Nothing if the server has no plugin that speaks our version. */
  async status(signal: Signal): Promise<PluginStatus | undefined> {
    const reply = await this.#send("status", undefined, signal).catch(unlessRefused);
    return statusSchema.safeParse(parseJson(reply ?? "")).data;
  }

  /** By the opening's id, for those in no group. */
  async pinnedTokens(signal: Signal): Promise<ReadonlyMap<string, number>> {
    const { pinnedTokens } = await this.#call("openings", undefined, openingsSchema, signal);
    return new Map(Object.entries(pinnedTokens));
  }

  /** Gives those of the groups that the plugin holds. */
  async renew(
    groups: readonly string[],
    ttlMs: number,
    signal: Signal,
  ): Promise<ReadonlyMap<string, PinnedTokens>> {
    const entries: [string, PinnedTokens][] = [];
    for (const batch of batchesOf(groups)) {
      const { held } = await this.#call("renew", { groups: batch, ttlMs }, renewalSchema, signal);
      entries.push(...Object.entries(held));
    }
    return new Map(entries);
  }

  async release(groups: readonly string[], signal: Signal): Promise<void> {
    for (const batch of batchesOf(groups)) {
      await this.#call("release", { groups: batch }, z.object({}), signal);
    }
  }

  async setReserves(reserves: readonly Reserve[], signal: Signal): Promise<void> {
    await this.#call("reserves", { reserves }, z.object({}), signal);
  }

  async purge(tags: readonly string[], revision: number, signal: Signal): Promise<number> {
    return (await this.#call("purge", { tags, revision }, purgeSchema, signal)).freedBlocks;
  }

  /** Computes these tokens, and under a warm-up's terms pins or renews them. Returns how many had to be computed. */
  async warm(
    tokens: readonly number[],
    terms: Terms,
    adapter: string | undefined,
    signal: Signal,
  ): Promise<number> {
    const { upstreamModel: model, probeTimeoutMs: timeoutMs } = this.#entry;
    const body = jsonBytes({
      model,
      prompt: tokens,
      max_tokens: 1,
      // The plugin replaces it. A server that has just lost the plugin shows the prompt to nobody.
      cache_salt: randomUUID(),
      ...termsFields(this.#entry, JSON.stringify(terms)),
      ...(adapter !== undefined && adapterFields(this.#entry, adapter)),
    });
    const reply = await this.#client.read({ path: "/v1/completions", body, timeoutMs }, signal);
    const { usage } = parsed(reply, warmupSchema);
    return usage.prompt_tokens - (usage.prompt_tokens_details?.cached_tokens ?? 0);
  }

  get #timeoutMs(): number {
    return Math.min(this.#entry.probeTimeoutMs, CONTROL_TIMEOUT_MS);
  }

  async #call<Reply>(
    action: string,
    body: object | undefined,
    schema: z.ZodType<Reply>,
    signal: Signal,
  ): Promise<Reply> {
    return parsed(await this.#send(action, body, signal), schema);
  }

  async #send(action: string, fields: object | undefined, signal: Signal): Promise<string> {
    const timeoutMs = this.#timeoutMs;
    if (this.#client.isRustFrontend) {
      const body = carryingBody(this.#entry, action, fields);
      const read = { path: "/v1/completions", body, timeoutMs };
      return carriedReply(await this.#client.read(read, signal));
    }
    const body = fields && jsonBytes(fields);
    return this.#client.read({ path: `/v1/kvfence/${action}`, body, timeoutMs }, signal);
  }
}

function* batchesOf(groups: readonly string[]): Generator<readonly string[]> {
  for (let start = 0; start < groups.length; start += MAX_GROUPS_IN_CALL) {
    yield groups.slice(start, start + MAX_GROUPS_IN_CALL);
  }
}

function parsed<Reply>(text: string, schema: z.ZodType<Reply>): Reply {
  const result = schema.safeParse(parseJson(text));
  if (!result.success) throw malformed("is not what the plugin would send");
  return result.data;
}
