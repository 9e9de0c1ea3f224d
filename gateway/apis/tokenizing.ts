import { z } from "zod";
import type { Limits } from "../../proto/config/limits.ts";
import { unsupported } from "../core/errors.ts";
import { hasImages, type JsonObject } from "../core/request.ts";
import type { Tokenizing } from "../core/tokenizing.ts";
import type { ParsedRequest } from "./api.ts";
import { commonFields, commonRequest } from "./common-fields.ts";
import { invalid, isTokenIds, optional, parseFields } from "./fields.ts";
import { parseChat } from "./openai/chat-request.ts";

const flag = optional(z.boolean());
const tokenizeOptions = z.object({
  return_token_strs: flag,
  with_pieces: flag,
  parse_special: flag,
});

/** llama.cpp's names for `prompt` and `add_special_tokens` are `content` and `add_special`. */
const tokenizeSchema = tokenizeOptions.extend({
  prompt: optional(z.string()),
  content: optional(z.string()),
  add_special_tokens: flag,
  add_special: flag,
});

const detokenizeSchema = z.object({
  tokens: z.custom<number[]>((ids) => isTokenIds(ids, 0), "expected a list of token ids"),
  skip_special_tokens: flag,
});

export type TokenizingParser = (body: JsonObject, limits: Limits) => ParsedRequest;

/** `POST /tokenize`, in the form of vLLM and SGLang or of llama.cpp. */
export function parseTokenize(body: JsonObject, limits: Limits): ParsedRequest {
  const { prompt, content, ...fields } = parseFields(tokenizeSchema, body);
  const { add_special_tokens, add_special, ...options } = fields;
  const rest = without(tokenizeSchema, body);
  if ([prompt, content, body.messages].filter((given) => given != null).length !== 1) {
    throw invalid("prompt", "expected exactly one of prompt, content and messages");
  }
  const addsSpecial = add_special_tokens ?? add_special ?? prompt !== undefined;
  const tokenizing = { task: "tokenize", options, addsSpecial } as const;
  const text = prompt ?? content;
  if (text !== undefined) return parsedText(text, tokenizing, rest);

  const parsed = parseChat(rest, limits);
  const { input } = parsed.request;
  if (addsSpecial) throw unsupported("add_special_tokens", "is the chat template's to decide");
  // An engine would put an image in its media cache just to measure it.
  if (input.kind === "chat" && hasImages(input)) throw unsupported("images", "cannot be tokenized");
  return { ...parsed, request: { ...parsed.request, tokenizing } };
}

/** `POST /detokenize`. */
export function parseDetokenize(body: JsonObject): ParsedRequest {
  const { tokens, ...options } = parseFields(detokenizeSchema, body);
  return parsedText("", { task: "detokenize", options, tokens }, without(detokenizeSchema, body));
}

/** `GET /tokenizer_info`, whose query stands for a body. */
export function parseTokenizerInfo(query: JsonObject): ParsedRequest {
  return parsedText("", { task: "describe" }, query);
}

/** Nothing is generated, so there are no events to render. */
const NO_EVENTS = { frames: () => "", errorFrame: () => "", whole: () => "" };

function parsedText(text: string, tokenizing: Tokenizing, rest: JsonObject): ParsedRequest {
  const common = commonRequest(parseFields(commonFields, rest), rest, commonFields);
  const request = { ...common, input: { kind: "text", text } as const, tokenizing };
  return { request, dropped: new Set(), isStreamed: false, renderer: NO_EVENTS };
}

function without({ shape }: z.ZodObject, body: JsonObject): JsonObject {
  return Object.fromEntries(Object.entries(body).filter(([name]) => !Object.hasOwn(shape, name)));
}
