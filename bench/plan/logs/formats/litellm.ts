import { crc32 } from "node:zlib";
import type { LoggedRequest } from "../../../../proto/logged-request.ts";
import { isObject, type Row, unpacked } from "../../../rows/row.ts";
import type { Entry } from "../entry.ts";
import { type Message, messagesIn, promptIn, replyIn } from "../text/messages.ts";
import { partsOf } from "../text/parts.ts";
import { bodyIn } from "./api-requests.ts";
import { type Format, messagesOnly } from "./format.ts";

const OTHER_CALL = /embed|image|video|speech|transcri|moderation|rerank|batch|ocr|mcp/i;
const USER_FIELDS = [
  "user",
  "metadata.user_api_key_user_id",
  "api_key",
  "metadata.user_api_key_hash",
];
const BODY_FIELDS = ["proxy_server_request", "metadata.proxy_server_request"];
/** What the proxy writes into a body for its own use, and does not pass on. */
const OWN_FIELD = /^(?:litellm_.*|proxy_server_request|secret_fields|provider_specific_header)$/;
/** By `call_type`, less the `a` of an asynchronous call. */
const PATHS = new Map([
  ["completion", "/v1/chat/completions"],
  ["text_completion", "/v1/completions"],
  ["responses", "/v1/responses"],
  ["anthropic_messages", "/v1/messages"],
  ["embedding", "/v1/embeddings"],
  ["rerank", "/v1/rerank"],
]);
const REDACTED = "redacted-by-litellm";
/** Stands where the middle of a long string was, or in older releases its end. */
const CUT =
  /\.\.\. \((?:litellm_)?truncated (?:skipped )?(\d{1,7}) chars(?:\. .{0,500}?)?\)(?: \.\.\.|$)/;
const MAX_RESTORED_CHARACTERS = 32 * 1024 * 1024;

/** Rows of the proxy's `LiteLLM_SpendLogs` table, or the payloads that its loggers write. */
export const liteLlm: Format = {
  title: "a LiteLLM spend log",
  signature: "startTime, prompt_tokens, and call_type, request_id or api_key",
  columns: {
    time: ["startTime"],
    input: ["prompt_tokens"],
    output: ["completion_tokens"],
    tenant: ["team_id", "metadata.user_api_key_team_id", "organization_id"],
    session: ["session_id"],
    model: ["model_group", "model"],
  },
  recognizes: (first) =>
    first.has("startTime", "prompt_tokens") &&
    ["call_type", "request_id", "api_key"].some((field) => first.has(field)),
  open: () => (row) => {
    const callType = row.name("call_type");
    if (row.name("status") === "failure") return "that failed";
    if (callType && OTHER_CALL.test(callType)) return "for something other than text generation";
    if (row.name("cache_hit")?.toLowerCase() === "true")
      return "that LiteLLM answered from its own cache";
    if (row.count("prompt_tokens") === 0) return "with no prompt tokens";
    // As in the gateway, an end user narrows the domain of whoever holds the key.
    const user = [row.firstName(USER_FIELDS), row.name("end_user")].filter(Boolean).join("\n");
    return { user: user || undefined, ...textIn(row) };
  },
  loggedIn(row) {
    const callType = row.name("call_type") ?? "";
    const path = PATHS.get(callType) ?? PATHS.get(callType.slice(1));
    return {
      user: row.firstName(["user", "metadata.user_api_key_user_id"]),
      endUser: row.name("end_user"),
      key: row.firstName(["api_key", "metadata.user_api_key_hash"]),
      upstreamModel: row.name("model"),
      path: path ?? (OTHER_CALL.test(callType) ? "/other" : undefined),
      ...sentIn(row),
    };
  },
};

function sentIn(row: Row): Partial<LoggedRequest> {
  const kept = row.inner(BODY_FIELDS);
  const column = row.firstFilled(BODY_FIELDS);
  if (column && !isObject(unpacked(row.value(column)))) row.fail(`${column}: not valid JSON`);
  const { body } = kept ? bodyIn(kept.inner(["body"]) ?? kept) : {};
  const messages = body?.messages ?? row.value("messages");
  if (messagesIn(messages).some(({ text }) => text === REDACTED)) return {};
  if (body === undefined) return messagesOnly(messages);
  // On routes whose API has a `metadata`, it keeps its own apart.
  const isSent = (name: string): boolean =>
    name === "metadata" ? "litellm_metadata" in body : !OWN_FIELD.test(name);
  return { body: Object.fromEntries(Object.entries(body).filter(([name]) => isSent(name))) };
}

function textIn(row: Row): Pick<Entry, "parts" | "isShortened"> {
  const body = row.inner(BODY_FIELDS);
  const prompt = body ? promptIn(body) : messagesIn(row.value("messages"));
  if (prompt.some(({ text }) => text === REDACTED)) return {};
  const response = row.inner(["response"]);
  const reply = { role: "assistant", text: response ? replyIn(response) : "" };

  const cutCharacters = [...prompt, reply].reduce((sum, message) => sum + cutFrom(message), 0);
  if (cutCharacters > MAX_RESTORED_CHARACTERS) row.fail("its messages are too long");
  return {
    parts: partsOf(prompt.map(restored), restored(reply).text),
    isShortened: cutCharacters > 0 || undefined,
  };
}

function cutFrom({ text }: Message): number {
  return Number(CUT.exec(text)?.[1] ?? 0);
}

/** Fills the gap to its true length, with text that is equal only where both ends are. */
function restored({ role, text }: Message): Message {
  const filled = text.replace(CUT, (_, count) => "".padEnd(Number(count), String(crc32(text))));
  return { role, text: filled };
}
