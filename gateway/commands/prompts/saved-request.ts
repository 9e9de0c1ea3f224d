import type { Limits } from "../../../proto/config/limits.ts";
import { InputError, messageOf } from "../../../proto/input/input-error.ts";
import { parseJsonFile, readTextFile } from "../../../proto/input/text-file.ts";
import { isJsonObject } from "../../../proto/support/json.ts";
import type { ClientApi, ParsedRequest } from "../../apis/api.ts";
import { parsePrefix } from "../../apis/openai/prefix-request.ts";
import { CLIENT_APIS } from "../../apis/routes.ts";
import type { InferenceRequest, JsonObject } from "../../core/request.ts";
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

interface SavedBody {
  readonly file: string;
  readonly text: string;
  readonly body: JsonObject;
}

/** Reads a request's body from a file, with the gateway's own parsers. */
export function readSavedRequest(file: string, limits: Limits, given?: ApiName): SavedRequest {
  const saved = readBody(file);
  const api = given ?? apiOf(saved.body);
  const parser = CLIENT_APIS.get(PATHS[api]) as ClientApi;
  return { api, body: saved.body, ...parseSaved(saved, PATHS[api], parser, limits) };
}

/** The same for a body of `PUT /v1/prefixes/NAME`. */
export function readSavedRegistration(file: string, limits: Limits): ParsedRequest {
  return parseSaved(readBody(file), "/v1/prefixes", { parse: parsePrefix }, limits);
}

/** The same for a row of a log, which may not name its model. Nothing if the gateway would refuse it. */
export function parseLoggedBody(
  logged: JsonObject,
  loggedPath: string | undefined,
  limits: Limits,
): InferenceRequest | undefined {
  const body = { model: "unnamed", ...logged };
  const path =
    Object.values(PATHS).find((each) => loggedPath?.endsWith(each)) ?? PATHS[apiOf(body)];
  try {
    const saved = { file: "the log", text: JSON.stringify(body), body };
    return parseSaved(saved, path, CLIENT_APIS.get(path) as ClientApi, limits).request;
  } catch {
    return undefined;
  }
}

function readBody(file: string): SavedBody {
  const text = readTextFile(file);
  const body = parseJsonFile(file, text);
  if (!isJsonObject(body))
    throw new InputError(`${file}: expected a request's body, a JSON object`);
  return { file, text, body };
}

function parseSaved(
  { file, text, body }: SavedBody,
  path: string,
  parser: Pick<ClientApi, "parse">,
  limits: Limits,
): ParsedRequest {
  try {
    checkJsonBounds(body, limits);
    return parser.parse(body, limits, { text });
  } catch (error) {
    throw new InputError(`${file}, read as a request to ${path}: ${messageOf(error)}`);
  }
}

/** The route that a body was most likely posted to. */
export function pathFor(body: JsonObject): string {
  return PATHS[apiOf(body)];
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
