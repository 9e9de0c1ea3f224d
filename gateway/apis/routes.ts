import type { ClientApi } from "./api.ts";
import { parseChat } from "./openai/chat-request.ts";
import { parseCompletion } from "./openai/completion-request.ts";
import { errorBody } from "./openai/reply.ts";

/** The client APIs, by the path that they are posted to. */
export const CLIENT_APIS: ReadonlyMap<string, ClientApi> = new Map([
  ["/v1/chat/completions", { parse: parseChat, errorBody }],
  ["/v1/completions", { parse: parseCompletion, errorBody }],
]);
