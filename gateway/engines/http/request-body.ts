import type { HttpModel } from "../../../proto/config/models.ts";
import type {
  ChatInput,
  ContentPart,
  InferenceRequest,
  Message,
  ResponseFormat,
  TextInput,
  Tool,
} from "../../request.ts";
import type { Sealed } from "../../sealing/seal.ts";
import { DIALECTS } from "./dialects.ts";

/** What to generate, apart from the prompt. */
export type Settings = Pick<
  InferenceRequest,
  "sampling" | "stop" | "topLogprobs" | "extraFields"
> & { readonly maxOutputTokens: number };

/** The allowlist for requests: an engine gets these fields, built here, and no others. */
export function generationBody(entry: HttpModel, sealed: Sealed, settings: Settings): object {
  const { input } = sealed;
  const { sampling, stop, topLogprobs } = settings;
  const isChat = input.kind === "chat";
  const fields = isChat ? chatBody(entry, input) : textBody(entry, input);
  // Only what is set is added: an object of thirty keys is far slower to build and to serialise.
  const set = (name: string, value: unknown): void => {
    if (value !== undefined) fields[name] = value;
  };
  for (const [name, value] of Object.entries(settings.extraFields))
    set(name, fields[name] ?? value);
  Object.assign(fields, DIALECTS[entry.engine].fixedFields);
  if (entry.engine === "llamacpp" && entry.cache === "none") set("cache_prompt", false);
  set("cache_salt", sealed.salt);
  set("stream", true);
  set("stream_options", { include_usage: true });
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

function textBody(entry: HttpModel, { text }: TextInput): Record<string, unknown> {
  return { model: entry.upstreamModel, prompt: text };
}

/** Every field that a chat template can see. The canary renders exactly this. */
export function chatBody(entry: HttpModel, input: ChatInput): Record<string, unknown> {
  const { tools, toolChoice } = input;
  const hasTools = tools.length > 0;
  const isLlamaCpp = entry.engine === "llamacpp";
  const toolFields = {
    tools: tools.map(toolBody),
    tool_choice:
      typeof toolChoice === "object" ? { type: "function", function: toolChoice } : toolChoice,
  };
  // llama.cpp ignores a choice that names a tool, so it is offered that tool alone.
  if (isLlamaCpp && typeof toolChoice === "object") {
    toolFields.tools = tools.filter(({ name }) => name === toolChoice.name).map(toolBody);
    toolFields.tool_choice = "required";
  }
  const templateArguments = {
    ...(isLlamaCpp && effortArguments(input.reasoningEffort)),
    ...entry.templateArguments,
  };
  return {
    model: entry.upstreamModel,
    messages: input.messages.map(messageBody),
    tools: hasTools ? toolFields.tools : undefined,
    tool_choice: hasTools ? toolFields.tool_choice : undefined,
    parallel_tool_calls: hasTools ? input.allowsParallelToolCalls : undefined,
    response_format: input.responseFormat && responseFormatBody(input.responseFormat),
    reasoning_effort: isLlamaCpp ? undefined : input.reasoningEffort,
    chat_template_kwargs: Object.keys(templateArguments).length > 0 ? templateArguments : undefined,
  };
}

/** What vLLM and SGLang derive from `reasoning_effort` themselves. */
function effortArguments(effort: string | undefined): object {
  return effort === undefined
    ? {}
    : { reasoning_effort: effort, enable_thinking: effort !== "none" };
}

function messageBody({ role, content, name, toolCalls, toolCallId, reasoning }: Message): object {
  const calls = toolCalls?.map(({ id, ...call }) => ({ id, type: "function", function: call }));
  return {
    role,
    content: typeof content === "string" ? content : content.map(partBody),
    name,
    tool_calls: calls?.length ? calls : undefined,
    tool_call_id: toolCallId,
    // vLLM reads the first of these, SGLang and llama.cpp the second.
    reasoning,
    reasoning_content: reasoning,
  };
}

function partBody(part: ContentPart): object {
  if (part.kind === "text") return { type: "text", text: part.text };
  return {
    type: "image_url",
    image_url: { url: part.url, detail: part.detail },
    uuid: part.cacheId,
  };
}

function toolBody({ name, description, parameters, strict }: Tool): object {
  return { type: "function", function: { name, description, parameters, strict } };
}

function responseFormatBody(format: ResponseFormat): object {
  if (format.kind === "json") return { type: "json_object" };
  const { name, description, schema, strict } = format;
  return { type: "json_schema", json_schema: { name, description, schema, strict } };
}
