import type { GatewayError } from "../core/errors.ts";
import { anthropicErrorBody } from "./anthropic/errors.ts";
import { parseMessages } from "./anthropic/request.ts";
import type { ClientApi, CountingApi } from "./api.ts";
import { parseChat } from "./openai/chat-request.ts";
import { parseCompletion } from "./openai/completion-request.ts";
import { errorBody } from "./openai/reply.ts";
import { parseEmbeddings, parseRerank } from "./pooling.ts";
import { parseResponses } from "./responses/request.ts";
import { textPlaces } from "./text-places.ts";

const RESPONSES: CountingApi = {
  parse: parseResponses,
  textPlaces: textPlaces(
    "input",
    "input.content",
    "input.content.text",
    "input.content.image_url",
    "input.output",
    "input.output.image_url",
    "input.output.text",
    "input.arguments",
  ),
  errorBody,
  keepsText: true,
  storesTurns: true,
  countBody: (tokens) => ({ object: "response.input_tokens", input_tokens: tokens }),
};

const MESSAGES: CountingApi = {
  parse: parseMessages,
  textPlaces: textPlaces(
    "system",
    "system.text",
    "messages.content",
    "messages.content.text",
    "messages.content.source.data",
    "messages.content.content",
    "messages.content.content.source.data",
    "messages.content.content.text",
  ),
  errorBody: anthropicErrorBody,
  keepsText: true,
  countBody: (tokens) => ({ input_tokens: tokens }),
};

export const CHAT: ClientApi = {
  parse: parseChat,
  textPlaces: textPlaces(
    "messages.content",
    "messages.content.text",
    "messages.content.image_url.url",
    "messages.tool_calls.function.arguments",
  ),
  errorBody,
};

/** The client APIs, by the path that they are posted to. */
export const CLIENT_APIS: ReadonlyMap<string, ClientApi> = new Map<string, ClientApi>([
  ["/v1/chat/completions", CHAT],
  ["/v1/completions", { parse: parseCompletion, textPlaces: textPlaces("prompt"), errorBody }],
  ["/v1/responses", RESPONSES],
  ["/v1/messages", MESSAGES],
]);

/** Those that give a vector or a score for each input. */
export const POOLING_APIS: ReadonlyMap<string, ClientApi> = new Map<string, ClientApi>([
  ["/v1/embeddings", { parse: parseEmbeddings, errorBody }],
  ["/v1/rerank", { parse: parseRerank, errorBody }],
  ["/v2/rerank", { parse: parseRerank, errorBody }],
]);

export const COUNTING_APIS: ReadonlyMap<string, CountingApi> = new Map([
  ["/v1/responses/input_tokens", RESPONSES],
  ["/v1/messages/count_tokens", MESSAGES],
]);

/** The path that a client means when its base URL lacks `/v1`, or has one that the client adds again. */
export function withOneVersion(path: string): string {
  const rest = path.replace(/^(\/v1){1,2}(?=\/)/, "");
  return rest.startsWith("/v2/") ? rest : `/v1${rest}`;
}

/** An error in the shape of the API that `path` is at or under, or else in OpenAI's. */
export function errorBodyAt(path: string, error: GatewayError): object {
  for (const [root, api] of CLIENT_APIS) {
    if (`${path}/`.startsWith(`${root}/`)) return api.errorBody(error);
  }
  return errorBody(error);
}
