import type { GatewayError } from "../core/errors.ts";
import { anthropicErrorBody } from "./anthropic/errors.ts";
import { parseMessages } from "./anthropic/request.ts";
import type { ClientApi } from "./api.ts";
import { parseChat } from "./openai/chat-request.ts";
import { parseCompletion } from "./openai/completion-request.ts";
import { errorBody } from "./openai/reply.ts";
import { parseResponses } from "./responses/request.ts";

/** The client APIs, by the path that they are posted to. */
export const CLIENT_APIS: ReadonlyMap<string, ClientApi> = new Map([
  ["/v1/chat/completions", { parse: parseChat, errorBody }],
  ["/v1/completions", { parse: parseCompletion, errorBody }],
  ["/v1/responses", { parse: parseResponses, errorBody }],
  ["/v1/messages", { parse: parseMessages, errorBody: anthropicErrorBody }],
]);

/** An error in the shape of the API that `path` is at or under, or else in OpenAI's. */
export function errorBodyAt(path: string, error: GatewayError): object {
  for (const [root, api] of CLIENT_APIS) {
    if (`${path}/`.startsWith(`${root}/`)) return api.errorBody(error);
  }
  return errorBody(error);
}
