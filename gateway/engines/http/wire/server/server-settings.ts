// Settings of an engine that bear on isolation, as far as it shows them. They last until it restarts.

import { randomInt } from "node:crypto";
import { z } from "zod";
import { parseJson } from "../../../../../proto/support/json.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { Finding } from "../../../assessment.ts";
import { StatusError } from "../client/engine-errors.ts";
import type { Adapter } from "../generation/adapter.ts";
import { sglangYieldingPriority } from "../request/priority-scheduling.ts";
import { jsonBytes } from "../request/request-body.ts";
import { readIdentity } from "./fingerprint.ts";

export interface ServerSettings {
  /** A cache that all callers share and no request can avoid. The replica then serves no private text. */
  readonly openCache?: Omit<Finding, "severity">;
  /** Its slots draw on one context. */
  readonly sharesContext?: boolean;
  /** Its tokenizer's cache could not be reached. */
  readonly mayKeepWords?: boolean;
}

const SAMPLE_TOKENS = 12;
/** Another gateway's request may take the slot in between. */
const SLOT_TRIES = 3;

/** The plugin's copy of a tokenizer reads this as one letter, which a space may precede. */
const TOKENIZER_MARK = "\ufdd0kvfence chose this tokenizer\ufdd0";
const markSchema = z.object({ tokens: z.array(z.int()).min(1).max(2) });

const sglangSchema = z.object({
  speculative_algorithm: z.string().nullish(),
  tokenizer_backend: z.string().nullish(),
});

const sglangModelSchema = z.object({
  has_image_understanding: z.boolean().nullish(),
  has_audio_understanding: z.boolean().nullish(),
  model_type: z.string().nullish(),
  architectures: z.array(z.string()).nullish(),
});

const llamaSchema = z.object({
  generation_settings: z.record(z.string(), z.unknown()),
  timings: z.object({ cache_n: z.number() }),
});

/** Once for each run of the engine, before it is sent any caller's text. */
export async function prepareServer(
  adapter: Adapter,
  isFenced: boolean,
  fillWords: () => Promise<boolean>,
  signal: Signal,
): Promise<ServerSettings> {
  // The plugin cannot turn off a cache in the Rust frontend.
  const keepsNoWords = isFenced && !adapter.client.isRustFrontend;
  const mayKeepWords = !keepsNoWords && !(await fillWords());
  const settings = adapter.entry.verify ? await readSettings(adapter, isFenced, signal) : {};
  const identity =
    adapter.dialect.hasSlots && adapter.generates && (await readIdentity(adapter, signal));
  signal.throwIfAborted();
  if (identity) adapter.enterRoomOf(identity.isUnique ? identity.server : undefined);
  // An entry that has not looked leaves standing what another on this server has found.
  if (adapter.entry.verify) {
    adapter.room.capacityTokens = settings.sharesContext ? adapter.contextTokens : undefined;
  }
  return { ...settings, mayKeepWords };
}

function readSettings(
  adapter: Adapter,
  isFenced: boolean,
  signal: Signal,
): Promise<ServerSettings> {
  if (adapter.entry.engine === "sglang") return readSglang(adapter, isFenced, signal);
  if (adapter.client.isRustFrontend) return readRustFrontend(adapter, signal);
  const isLlama = adapter.entry.engine === "llamacpp" && adapter.generates;
  return isLlama ? readLlama(adapter, signal) : Promise.resolve({});
}

async function readSglang(
  adapter: Adapter,
  isFenced: boolean,
  signal: Signal,
): Promise<ServerSettings> {
  const { client, entry } = adapter;
  const read = { path: "/server_info", timeoutMs: entry.probeTimeoutMs };
  const reply = await client.readIfPresent(read, signal);
  const info = parseJson(reply ?? "");
  adapter.yieldingPriority = sglangYieldingPriority(info);
  const flags = sglangSchema.safeParse(info).data;
  if (flags?.speculative_algorithm?.toUpperCase() === "NGRAM") {
    return { openCache: sharedDrafts("Start SGLang without --speculative-algorithm NGRAM.") };
  }
  if (flags?.tokenizer_backend === "fastokens") {
    return { openCache: sharedWords("Start SGLang without --tokenizer-backend fastokens.") };
  }
  if (isFenced || !adapter.generates || !(await dropsChatTag(adapter, signal))) return {};
  const problem = "It keeps every caller's recent chats tokenized.";
  const fix = "Start SGLang with the model's tokenizer-compat folder as --tokenizer-path.";
  return { openCache: { problem, fix } };
}

/** SGLang withholds unknown template arguments from Qwen4's own tokenizer, and so from its cache's key. */
async function dropsChatTag(adapter: Adapter, signal: Signal): Promise<boolean> {
  const { client, dialect, entry } = adapter;
  const timeoutMs = entry.probeTimeoutMs;
  const reply = await client.readIfPresent({ path: "/model_info", timeoutMs }, signal);
  const model = sglangModelSchema.safeParse(parseJson(reply ?? "")).data;
  const isMultimodal = model?.has_image_understanding || model?.has_audio_understanding;
  if (!(isMultimodal && /qwen4/i.test(`${model.model_type} ${model.architectures}`))) return false;

  // SGLang passes this argument itself, so a second one is an error unless it is dropped.
  const fields = {
    messages: [{ role: "user", content: "Hello" }],
    chat_template_kwargs: { tokenize: true },
  };
  const body = jsonBytes({ model: entry.upstreamModel, ...fields });
  try {
    await client.readIfPresent({ path: dialect.renderPath, body, timeoutMs }, signal);
    return true;
  } catch (error) {
    if (error instanceof StatusError && error.engineStatus === 400) return false;
    throw error;
  }
}

/** It tokenizes with fastokens, unless the plugin has given it a tokenizer that can be filled. */
async function readRustFrontend(adapter: Adapter, signal: Signal): Promise<ServerSettings> {
  const { client, dialect, entry } = adapter;
  const fields = { prompt: TOKENIZER_MARK, add_special_tokens: false };
  const body = jsonBytes({ model: entry.upstreamModel, ...fields });
  const read = { path: dialect.tokenizePath, body, timeoutMs: entry.probeTimeoutMs };
  const reply = await client.readIfPresent(read, signal);
  if (markSchema.safeParse(parseJson(reply ?? "")).success) return {};
  const fix =
    "Start vLLM with VLLM_USE_RUST_FRONTEND=0, or run `vllm serve` with kvfence's plugin and let " +
    "the gateway reach /tokenize.";
  return { openCache: sharedWords(fix) };
}

/** `/props` shows neither setting, but a generation does. */
async function readLlama(adapter: Adapter, signal: Signal): Promise<ServerSettings> {
  const { client, entry, slots } = adapter;
  const generate = async (
    slot: number,
    prompt: readonly number[],
  ): Promise<z.output<typeof llamaSchema> | undefined> => {
    const fields = { prompt, id_slot: slot, n_predict: 1, cache_prompt: true, stop: [""] };
    const body = jsonBytes({ model: entry.upstreamModel, ...fields });
    const read = { path: "/completion", body, timeoutMs: entry.probeTimeoutMs };
    const reply = await client.readIfPresent(read, signal);
    return llamaSchema.safeParse(parseJson(reply ?? "")).data;
  };

  for (let tried = 0; tried < SLOT_TRIES; tried++) {
    const prompt = freshTokens();
    const first = await generate(0, prompt);
    if (first === undefined) return {};
    if (/ngram-(mod|cache)/.test(String(first.generation_settings["speculative.types"]))) {
      const fix = "Take ngram-mod and ngram-cache out of llama-server's --spec-type.";
      return { openCache: sharedDrafts(fix) };
    }
    if (slots.slotCount === 1) return {};
    // In a shared context, a request on one slot empties the idle ones to make room.
    await generate(1, freshTokens());
    const longer = await generate(0, [...prompt, ...freshTokens()]);
    if ((longer?.timings.cache_n ?? 0) > SAMPLE_TOKENS / 2) return {};
  }
  return { sharesContext: true };
}

function sharedDrafts(fix: string): ServerSettings["openCache"] {
  return { problem: "It drafts one caller's reply from other callers' text.", fix };
}

function sharedWords(fix: string): ServerSettings["openCache"] {
  return { problem: "Its tokenizer keeps every caller's words.", fix };
}

/** Ids that every vocabulary has. */
function freshTokens(): number[] {
  return Array.from({ length: SAMPLE_TOKENS }, () => randomInt(100, 256));
}
