// A caller's questions for an engine's tokenizer. Nothing here is sealed, so no answer holds a marker.

import { z } from "zod";
import { parseJson } from "../../../../../proto/support/json.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import { GatewayError, unsupported } from "../../../../core/errors.ts";
import {
  NEUTRAL_TOKENIZER_OPTIONS,
  type TokenizerOption,
  type TokenizerOptions,
  type Tokenizing,
} from "../../../../core/tokenizing.ts";
import { malformed, StatusError } from "../client/engine-errors.ts";
import type { Adapter } from "../generation/adapter.ts";
import type { Dialect } from "../request/dialects.ts";
import { tokenizeFields } from "../request/renderer.ts";
import { jsonBytes, withFields } from "../request/request-body.ts";
import type { EncodedPrompt } from "../request/sealed.ts";

const TIMEOUT_MS = 10_000;
/** Parsing more at once would hold up other requests. */
const MAX_ANSWER_BYTES = 8 * 1024 * 1024;

// A caller gets the fields of these schemas, and no others.
const list = z.custom<unknown[]>(Array.isArray);
const tokensSchema = z.object({ tokens: list, token_strs: list.nullable().default(null) });
const someText = z.string().optional().catch(undefined);
const textSchema = z.object({ prompt: someText, text: someText, content: someText });
const infoSchema = z.object({
  tokenizer_class: someText,
  bos_token: someText,
  eos_token: someText,
  pad_token: someText,
  unk_token: someText,
  chat_template: someText,
});

export interface TokenizerCall {
  readonly asked: Tokenizing;
  /** The text or the messages to split. */
  readonly prompt: string | EncodedPrompt;
  /** Is shown the engine's answers as they come. What it throws ends the call. */
  readonly onChunk: (chunk: Buffer) => void;
}

/** Resolves with the body of the caller's reply, which has each engine's names for its fields. */
export async function askTokenizer(
  adapter: Adapter,
  { asked, prompt, onChunk }: TokenizerCall,
  signal: Signal,
): Promise<object> {
  const { client, dialect, entry } = adapter;
  const read = async <Value>(schema: z.ZodType<Value>, path: string, body?: Buffer) => {
    const call = { path, body, onChunk, timeoutMs: TIMEOUT_MS, maxBytes: MAX_ANSWER_BYTES };
    const answer = await client.read(call, signal).catch((error) => {
      throw explained(error, asked);
    });
    const { data } = schema.safeParse(parseJson(answer));
    if (data === undefined) throw malformed("is not its tokenizer's");
    return data;
  };
  if (asked.task === "describe") {
    return read(infoSchema, adapter.describing(dialect.tokenizerInfoPath));
  }

  const fields = { model: entry.upstreamModel, ...optionsFor(dialect, asked.options) };
  if (asked.task === "detokenize") {
    const body = jsonBytes({ ...fields, tokens: asked.tokens });
    const answer = await read(textSchema, dialect.detokenizePath, body);
    const text = answer.prompt ?? answer.text ?? answer.content;
    if (text === undefined) throw malformed("has no text");
    return { prompt: text, text, content: text };
  }

  const bodyOf = (text: string, addsSpecial: boolean): Buffer =>
    jsonBytes({ ...fields, ...tokenizeFields(dialect, text, addsSpecial) });
  let body: Buffer;
  if (typeof prompt === "string") {
    body = bodyOf(prompt, asked.addsSpecial);
  } else if (dialect.rendersText) {
    const rendering = await read(z.object({ prompt: z.string() }), dialect.renderPath, prompt.json);
    body = bodyOf(rendering.prompt, true);
  } else {
    const { model, ...options } = fields;
    body = Object.keys(options).length > 0 ? withFields(prompt, options) : prompt.json;
  }
  const { tokens, token_strs } = await read(tokensSchema, dialect.tokenizePath, body);
  return { count: tokens.length, tokens, token_strs };
}

/** Engines pass over each other's options without a word. */
function optionsFor({ tokenizerOptions, title }: Dialect, given: TokenizerOptions): object {
  const taken: Record<string, boolean> = {};
  for (const name of Object.keys(given) as TokenizerOption[]) {
    const value = given[name];
    if (value === undefined) continue;
    if (tokenizerOptions.includes(name)) taken[name] = value;
    else if (value !== NEUTRAL_TOKENIZER_OPTIONS[name]) {
      throw unsupported(name, `is not an option that ${title} takes`);
    }
  }
  return taken;
}

/** llama.cpp reports an unknown id or a template's refusal as its own failure, which clients would retry. */
function explained(error: unknown, { task }: Tokenizing): unknown {
  if (!(error instanceof StatusError)) return error;
  if (error.isMissingRoute) {
    const hint = task === "describe" ? " vLLM needs --enable-tokenizer-info-endpoint." : "";
    return new GatewayError("not_found", `This model's server lacks this route.${hint}`);
  }
  const isRequestsFault = error.engineStatus === 500 && task !== "describe";
  if (!isRequestsFault) return error;
  const cause =
    task === "detokenize"
      ? "An id may be outside its vocabulary."
      : "Its chat template may not take these messages.";
  return new GatewayError("engine_rejected", `The model server refused this request. ${cause}`);
}
