import type { Limits } from "../../../proto/config/limits.ts";
import { InputError, messageOf } from "../../../proto/input/input-error.ts";
import { parseJsonFile, readTextFile } from "../../../proto/input/text-file.ts";
import { isJsonObject } from "../../../proto/support/json.ts";
import type { ClientApi, ParsedRequest } from "../../apis/api.ts";
import { CLIENT_APIS } from "../../apis/routes.ts";
import type { JsonObject } from "../../core/request.ts";
import { checkJsonBounds } from "../../server/http/json-bounds.ts";

export type ApiName = keyof typeof PATHS;

const PATHS = {
  chat: "/v1/chat/completions",
  responses: "/v1/responses",
  messages: "/v1/messages",
  completions: "/v1/completions",
} as const;

/** Fields of a body, and types of content, that only Anthropic's API has. */
const MESSAGES_FIELDS = ["system", "stop_sequences", "output_config"];
const MESSAGES_BLOCKS: readonly unknown[] = ["tool_use", "tool_result", "thinking", "image"];

export interface SavedRequest extends ParsedRequest {
  readonly api: ApiName;
  readonly body: JsonObject;
}

/** Reads a request's body from a file, with the gateway's own parsers. */
export function readSavedRequest(file: string, limits: Limits, given?: ApiName): SavedRequest {
  const text = readTextFile(file);
  const body = parseJsonFile(file, text);
  if (!isJsonObject(body))
    throw new InputError(`${file}: expected a request's body, a JSON object`);
  const api = given ?? apiOf(body);
  try {
    checkJsonBounds(body, limits);
    return { api, body, ...(CLIENT_APIS.get(PATHS[api]) as ClientApi).parse(body, limits, text) };
  } catch (error) {
    throw new InputError(`${file}, read as a request to ${PATHS[api]}: ${messageOf(error)}`);
  }
}

function apiOf(body: JsonObject): ApiName {
  if ("input" in body || "instructions" in body) return "responses";
  if ("prompt" in body) return "completions";
  const objectsIn = (list: unknown): JsonObject[] => [list].flat().filter(isJsonObject);
  const blocks = objectsIn(body.messages).flatMap(({ content }) => objectsIn(content));
  const isMessages =
    MESSAGES_FIELDS.some((field) => field in body) ||
    (isJsonObject(body.metadata) && "user_id" in body.metadata) ||
    objectsIn(body.tools).some((tool) => "input_schema" in tool) ||
    blocks.some(({ type }) => MESSAGES_BLOCKS.includes(type));
  return isMessages ? "messages" : "chat";
}
