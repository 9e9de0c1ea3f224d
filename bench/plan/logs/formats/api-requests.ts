import type { LoggedRequest } from "../../../../proto/logged-request.ts";
import type { Row } from "../../../rows/row.ts";
import { promptIn, replyIn } from "../text/messages.ts";
import { partsOf } from "../text/parts.ts";
import { type Format, messagesOnly } from "./format.ts";

/** Where loggers and batch files keep each body. Failing these, it is the row itself. */
const REQUEST_FIELDS = ["request.body", "request", "request_body", "body"];
const RESPONSE_FIELDS = ["response.body", "response", "response_body", "result.message"];
/** Anthropic's `input_tokens` leaves out what was read from its cache or written to it. */
const INPUT_FIELDS = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
const END_USER_FIELDS = ["safety_identifier", "user", "metadata.user_id"];
const URL_FIELDS = ["url", "path", "request.url", "request.path"];
const KEY_FIELDS = ["key_name", "key_alias", "key_hash"];
const PROMPT_FIELDS = ["messages", "input", "prompt", "query"];
/** What a logger adds to a body that is the row itself, besides the format's columns. */
const LOGGERS_FIELDS = [
  ...RESPONSE_FIELDS,
  ...URL_FIELDS,
  ...KEY_FIELDS,
  ..."method headers usage status status_code error choices latency_ms duration_ms".split(" "),
];
const FIRST_ERROR_STATUS = 400;
const NO_ERROR = /^(?:false|0|\{\}|\[\])$/i;

/** Requests to OpenAI's or Anthropic's APIs, their responses, or both. */
export const apiRequests: Format = {
  title: "a log of OpenAI or Anthropic requests",
  signature: "messages or usage, alone or inside request and response",
  columns: {
    time: [
      ...["timestamp", "@timestamp", "time", "ts", "start_time", "created_at", "created"],
      ...["request.timestamp", "response.created", "response.created_at"],
      ...["response.body.created", "response.body.created_at"],
    ],
    input: ["prompt_tokens", "input_tokens"],
    output: ["completion_tokens", "output_tokens"],
    tenant: ["tenant", "tenant_id", "team_id", "organization_id"],
    session: ["session", "session_id", "conversation_id"],
    model: ["model"],
  },
  recognizes(first) {
    const request = requestIn(first);
    const usage = usageIn(first, responseIn(first));
    const hasPrompt =
      Array.isArray(request.value("messages")) ||
      (request.has("model") && promptIn(request).length > 0);
    return hasPrompt || ["prompt_tokens", "input_tokens"].some((field) => usage?.has(field));
  },
  open: () => (row) => {
    const [request, response] = [requestIn(row), responseIn(row)];
    if (hasFailed(row)) return "that failed";
    if (isEmbedding(row, response)) return "for something other than text generation";
    const usage = usageIn(row, response);
    const parts = partsOf(promptIn(request), replyIn(response));
    // Proxies write zeros for a stream that reported no usage.
    const isUncounted = usage !== undefined && promptTokensIn(usage) === 0;
    if (isUncounted && parts === undefined) return "with no prompt tokens";
    const counts = isUncounted ? undefined : usage;
    const users = [row.firstName(["user", "user_id"]), request.firstName(END_USER_FIELDS)];
    return {
      model: request.name("model") ?? response.name("model"),
      user: [...new Set(users)].filter(Boolean).join("\n") || undefined,
      promptTokens: counts && promptTokensIn(counts),
      outputTokens: counts?.count("completion_tokens") ?? counts?.count("output_tokens"),
      parts,
    };
  },
  loggedIn(row) {
    const request = requestIn(row);
    const headers = Object.entries(row.inner(["headers", "request.headers"])?.fields ?? {});
    return {
      user: row.firstName(["user", "user_id"]),
      endUser: request.firstName(END_USER_FIELDS),
      key: row.firstName(KEY_FIELDS),
      model: request.name("model") ?? responseIn(row).name("model") ?? row.name("model"),
      method: row.firstName(["method", "request.method"]),
      path: row.firstName(URL_FIELDS),
      headers: Object.fromEntries(headers.map(([name, value]) => [name.toLowerCase(), `${value}`])),
      ...(request === row ? bodyAmong(row) : bodyIn(request)),
    };
  },
};

export function requestIn(row: Row): Row {
  return row.inner(REQUEST_FIELDS) ?? row;
}

/** A logger that leaves text out may still keep the model and the settings. */
export function bodyIn(request: Row): Partial<LoggedRequest> {
  return PROMPT_FIELDS.some((field) => request.has(field)) ? { body: request.fields } : {};
}

function bodyAmong(row: Row): Partial<LoggedRequest> {
  // In a table every cell is text, and nothing says which columns the client sent.
  if (row.isOfTable) return messagesOnly(row.value(row.firstFilled(PROMPT_FIELDS) ?? "messages"));
  const { body } = bodyIn(row);
  const { time = [], input = [], output = [], tenant = [], session = [] } = apiRequests.columns;
  const added = [LOGGERS_FIELDS, time, input, output, tenant, session].flat();
  const sent = Object.entries(body ?? {}).filter(([name]) => !added.includes(name));
  return { body: body && Object.fromEntries(sent) };
}

function responseIn(row: Row): Row {
  return row.inner(RESPONSE_FIELDS) ?? row;
}

function usageIn(row: Row, response: Row): Row | undefined {
  return response.inner(["usage"]) ?? row.inner(["usage"]);
}

function promptTokensIn(usage: Row): number | undefined {
  const total = usage.count("prompt_tokens");
  if (total !== undefined || usage.value("input_tokens") === undefined) return total;
  return INPUT_FIELDS.reduce((sum, field) => sum + (usage.count(field) ?? 0), 0);
}

export function hasFailed(row: Row): boolean {
  const status = row.firstName(["status_code", "status", "response.status_code"]);
  const error = row.value("error") ?? responseIn(row).value("error") ?? false;
  const errorText = typeof error === "string" ? error : JSON.stringify(error);
  return Number(status) >= FIRST_ERROR_STATUS || !NO_ERROR.test(errorText);
}

function isEmbedding(row: Row, response: Row): boolean {
  const url = row.firstName(URL_FIELDS);
  return Boolean(url?.endsWith("/embeddings")) || response.value("object") === "list";
}
