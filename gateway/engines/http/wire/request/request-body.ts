import type { HttpModel } from "../../../../../proto/config/models.ts";
import type {
  ChatInput,
  ContentPart,
  InferenceRequest,
  JsonObject,
  Message,
  ResponseFormat,
  TextInput,
  Tool,
} from "../../../../core/request.ts";
import type { ReplyTerms } from "../reply/reply-decoder.ts";
import { DIALECTS } from "./dialects.ts";
import { termsFields } from "./plugin-dialects.ts";
import { RawTexts } from "./raw-texts.ts";
import type { EncodedPrompt, Sealed } from "./sealed.ts";

/** What to generate, apart from the prompt. */
export type Settings = ReplyTerms &
  Pick<
    InferenceRequest,
    "sampling" | "stop" | "topLogprobs" | "wantsEarlyCount" | "traceParent" | "yieldsInEngine"
  >;

export interface PromptOptions {
  readonly extraFields?: JsonObject;
  readonly adapter?: string;
  /** For a dialect with `chatCacheArguments`. Only the gateway's own text may go without one. */
  readonly domainTag?: string;
}

const [COMMA, BACKSLASH, LETTER_U, LETTER_D] = [0x2c, 0x5c, 0x75, 0x64];
const FFFD_DIGITS = Buffer.from("fffd").readUInt32BE();

export function settingsOf(request: InferenceRequest): Settings {
  const { input, sampling, stop, topLogprobs, wantsEarlyCount, maxOutputTokens, traceParent } =
    request;
  const expectsCalls = input.kind === "chat" && input.tools.length > 0;
  return {
    sampling,
    stop,
    topLogprobs,
    echoes: request.echoes,
    promptLogprobs: request.promptLogprobs,
    wantsEarlyCount,
    maxOutputTokens,
    expectsCalls,
    traceParent,
    yieldsInEngine: request.yieldsInEngine,
  };
}

// An engine gets the fields that this file writes, and no others.

export function encodePrompt(
  entry: HttpModel,
  input: ChatInput | TextInput,
  { extraFields = {}, adapter, domainTag }: PromptOptions,
): EncodedPrompt {
  const raws = new RawTexts();
  const fields: Record<string, unknown> =
    input.kind === "chat"
      ? chatBody(entry, input, domainTag, raws)
      : { model: entry.upstreamModel, prompt: input.tokenIds ?? raws.markFor(input) ?? input.text };
  if (adapter !== undefined) Object.assign(fields, adapterFields(entry, adapter));
  for (const [name, value] of Object.entries(extraFields)) fields[name] ??= value;
  return raws.promptOf(input.kind, jsonBytes(fields));
}

/** The rest of a request to generate. None of it reaches a template. */
export function generationFields(
  entry: HttpModel,
  sealed: Sealed,
  settings: Settings,
  uncachedSlot: number | undefined,
  yieldingPriority: number | undefined,
): Record<string, unknown> {
  const { fixedFields, textFields, countingFields } = DIALECTS[entry.engine];
  const { sampling, stop, topLogprobs } = settings;
  const isChat = sealed.prompt.kind === "chat";
  const fields = Object.assign<Record<string, unknown>, object>({}, fixedFields);
  if (!isChat) Object.assign(fields, textFields);
  // Only what is set is added: an object of thirty keys is far slower to build and to serialise.
  const set = (name: string, value: unknown): void => {
    if (value !== undefined) fields[name] = value;
  };
  if (uncachedSlot !== undefined) set("cache_prompt", false);
  set("id_slot", uncachedSlot);
  set("cache_salt", sealed.salt);
  if (sealed.pluginTerms) Object.assign(fields, termsFields(entry, sealed.pluginTerms));
  if (settings.yieldsInEngine) set("priority", yieldingPriority);
  if (settings.promptLogprobs === undefined) {
    set("stream", true);
    set("stream_options", { include_usage: true });
    if (settings.wantsEarlyCount) Object.assign(fields, countingFields);
  }
  set("prompt_logprobs", settings.promptLogprobs);
  if (settings.echoes) set("echo", true);
  set("max_tokens", settings.maxOutputTokens);
  set("stop", stop.length > 0 ? stop : undefined);
  set("temperature", sampling.temperature);
  set("top_p", sampling.topP);
  set("seed", sampling.seed);
  set("presence_penalty", sampling.presencePenalty);
  set("frequency_penalty", sampling.frequencyPenalty);
  set("logit_bias", sampling.logitBias);
  if (topLogprobs !== undefined) set("logprobs", isChat ? true : topLogprobs);
  if (isChat) set("top_logprobs", topLogprobs);
  return fields;
}

/** Joins two JSON objects, neither empty, so that a prompt is sent as the very bytes that were proved. */
export function withFields(prompt: Omit<EncodedPrompt, "kind">, fields: object): Buffer {
  const added = jsonBytes(fields).subarray(1);
  const joined = Buffer.concat([...(prompt.pieces ?? [prompt.json]), added]);
  joined[joined.length - added.length - 1] = COMMA;
  return joined;
}

/** Half of a surrogate pair, as left by cutting a string, makes engines fail to parse a body. */
export function jsonBytes(body: object): Buffer {
  const json = JSON.stringify(body);
  const bytes = Buffer.from(json);
  if (!/\\ud/.test(json)) return bytes;
  // JSON.stringify escapes a surrogate only if it is alone. Its replacement is just as long.
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  for (let at = 0; at < bytes.length; at++) {
    if (bytes[at] !== BACKSLASH) continue;
    at++;
    if (bytes[at] === LETTER_U && bytes[at + 1] === LETTER_D) view.setUint32(at + 1, FFFD_DIGITS);
  }
  return bytes;
}

export function adapterFields({ engine, upstreamModel }: HttpModel, adapter: string): object {
  const { adapterField } = DIALECTS[engine];
  if (adapterField === undefined) return { model: adapter };
  // SGLang's other way to name one, which a config may use.
  const basePrefix = `${upstreamModel}:`;
  return {
    [adapterField]: adapter.startsWith(basePrefix) ? adapter.slice(basePrefix.length) : adapter,
  };
}

function chatBody(
  entry: HttpModel,
  input: ChatInput,
  domainTag: string | undefined,
  raws: RawTexts,
): Record<string, unknown> {
  const { tools, toolChoice } = input;
  const hasTools = tools.length > 0;
  const { takesNamedTool, takesEffort, continuingFields, chatCacheArguments } =
    DIALECTS[entry.engine];
  const toolFields = {
    tools: tools.map(toolBody),
    tool_choice:
      typeof toolChoice === "object" ? { type: "function", function: toolChoice } : toolChoice,
  };
  // An engine that would ignore the name is offered that tool alone.
  if (!takesNamedTool && typeof toolChoice === "object") {
    toolFields.tools = tools.filter(({ name }) => name === toolChoice.name).map(toolBody);
    toolFields.tool_choice = "required";
  }
  const templateArguments = {
    ...(!takesEffort && effortArguments(input.reasoningEffort)),
    ...entry.templateArguments,
    ...(domainTag !== undefined && chatCacheArguments?.(domainTag)),
  };
  return {
    model: entry.upstreamModel,
    messages: input.messages.map((message) => messageBody(message, raws)),
    tools: hasTools ? toolFields.tools : undefined,
    tool_choice: hasTools ? toolFields.tool_choice : undefined,
    parallel_tool_calls: hasTools ? input.allowsParallelToolCalls : undefined,
    response_format: input.responseFormat && responseFormatBody(input.responseFormat),
    reasoning_effort: takesEffort ? input.reasoningEffort : undefined,
    chat_template_kwargs: Object.keys(templateArguments).length > 0 ? templateArguments : undefined,
    ...(input.continuesLast && continuingFields),
    ...(input.opensNoTurn && { add_generation_prompt: false }),
  };
}

/** What vLLM and SGLang derive from `reasoning_effort` themselves. */
function effortArguments(effort: string | undefined): object {
  return effort === undefined
    ? {}
    : { reasoning_effort: effort, enable_thinking: effort !== "none" };
}

export function messageBody(message: Message, raws?: RawTexts): object {
  const { role, name, toolCalls, toolCallId, reasoning } = message;
  const given = raws?.markFor(message) ?? message.content;
  const content = typeof given === "string" ? given : given.map((part) => partBody(part, raws));
  const calls = toolCalls?.map((call) => ({
    id: call.id,
    type: "function",
    function: { name: call.name, arguments: raws?.markFor(call) ?? call.arguments },
  }));
  return {
    role,
    content,
    name,
    tool_calls: calls?.length ? calls : undefined,
    tool_call_id: toolCallId,
    // vLLM reads the first of these, SGLang and llama.cpp the second.
    reasoning,
    reasoning_content: reasoning,
  };
}

function partBody(part: ContentPart, raws?: RawTexts): object {
  if (part.kind === "text") return { type: "text", text: part.text };
  return {
    type: "image_url",
    image_url: { url: raws?.markFor(part) ?? part.url, detail: part.detail },
    uuid: part.cacheId,
  };
}

export function toolBody({ name, description, parameters, strict }: Tool): object {
  return { type: "function", function: { name, description, parameters, strict } };
}

function responseFormatBody(format: ResponseFormat): object {
  if (format.kind === "json") return { type: "json_object" };
  const { name, description, schema, strict } = format;
  return { type: "json_schema", json_schema: { name, description, schema, strict } };
}
