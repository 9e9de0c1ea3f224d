import type { Limits } from "../../../proto/config/limits.ts";
import { unsupported } from "../../core/errors.ts";
import { hasImages, type JsonObject } from "../../core/request.ts";
import type { ParsedRequest } from "../api.ts";
import { invalid } from "../fields.ts";
import { parseChat } from "./chat-request.ts";
import { parseCompletion } from "./completion-request.ts";

const TEXT_FIELDS = ["model", "prompt", "kvfence"];
/** Those that a template can write into a prompt. */
const CHAT_FIELDS = [
  ...["model", "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format"],
  ...["reasoning_effort", "chat_template_kwargs", "kvfence"],
];

/** `PUT /v1/prefixes/NAME`. A request's own parser reads it, so that both give the same input. */
export function parsePrefix(body: JsonObject, limits: Limits): ParsedRequest {
  const isText = body.prompt !== undefined;
  const fields = isText ? TEXT_FIELDS : CHAT_FIELDS;
  // Whoever sends `user` or `cache_salt` expects a privacy that a prefix does not have.
  if (Object.keys(body).some((field) => !fields.includes(field))) {
    const kind = isText ? "a prefix with a prompt" : "a prefix of a chat completion";
    throw invalid("body", `${kind} may have only these fields: ${fields.join(", ")}`);
  }
  if (isText) return parseTextPrefix(body, limits);

  const hasMessages = Array.isArray(body.messages) ? body.messages.length > 0 : "messages" in body;
  const standIn = [{ role: "user", content: "?" }];
  const parsed = parseChat(hasMessages ? body : { ...body, messages: standIn }, limits);
  const { input } = parsed.request;
  if (input.kind !== "chat") return parsed;
  if (hasImages(input)) throw unsupported("messages", "of a prefix cannot hold images");
  if (hasMessages) return parsed;
  if (input.tools.length === 0) throw invalid("messages", "expected messages, tools or a prompt");
  return { ...parsed, request: { ...parsed.request, input: { ...input, messages: [] } } };
}

function parseTextPrefix(body: JsonObject, limits: Limits): ParsedRequest {
  const parsed = parseCompletion(body, limits);
  const { input } = parsed.request;
  if (parsed.choices || (input.kind === "text" && input.tokenIds)) {
    throw unsupported("prompt", "of a prefix must be one text, not a batch or token ids");
  }
  return parsed;
}
