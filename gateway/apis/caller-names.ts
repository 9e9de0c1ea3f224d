// Every way in which clients name an end user, or a part of a cache. All routes take them all: a
// name that went unread would leave two people in one domain, and nothing would tell their application.
import { isUtf8 } from "node:buffer";
import { z } from "zod";
import type { Narrowing } from "../../kvcache/domain.ts";
import { isJsonObject } from "../../proto/support/json.ts";
import type { RequestHeaders } from "../core/headers.ts";
import type { InferenceRequest, JsonObject } from "../core/request.ts";
import { invalid, optional } from "./fields.ts";

export const MAX_NAME_LENGTH = 1024;

const END_USER_HEADERS = [
  "kvfence-end-user",
  "anthropic-user-profile-id",
  "x-openwebui-user-id",
  "x-litellm-end-user-id",
  "x-litellm-customer-id",
];
const CACHE_KEY_HEADERS = ["anthropic-workspace-id", "openai-organization", "openai-project"];

const name = z.string().max(MAX_NAME_LENGTH);
const userId = z.union(
  [name, z.int().transform(String)],
  `expected a whole number, or at most ${MAX_NAME_LENGTH} characters`,
);

export const nameFields = z.object({
  user: optional(name),
  safety_identifier: optional(name),
  user_id: optional(userId),
  metadata: optional(z.object({ user_id: optional(userId) })),
  prompt_cache_key: optional(name),
  cache_salt: optional(name),
  // SGLang's and Fireworks' words for a salt.
  extra_key: optional(name),
  prompt_cache_isolation_key: optional(name),
});

/** Values by the field or header that they came in. */
type Named = Readonly<Record<string, string | undefined>>;

/** What a request says of itself, before its policy has decided what counts. */
export interface CallerNames extends Narrowing {
  /** Each may stand for an end user or only for one conversation, so none counts as an end user. */
  readonly cacheKeys?: Named;
}

export interface AskedRequest extends InferenceRequest {
  readonly narrowing: CallerNames;
  /** The names of what its parser had to leave out, and that is neither history nor harmless. */
  readonly unmet?: readonly string[];
}

export function namesIn(fields: z.output<typeof nameFields>): CallerNames {
  const { extra_key, prompt_cache_isolation_key, prompt_cache_key } = fields;
  const users = [fields.user, fields.safety_identifier, fields.user_id, fields.metadata?.user_id];
  return {
    salt: saltWith(fields.cache_salt, { extra_key, prompt_cache_isolation_key }),
    endUsers: users.filter((user) => user !== undefined),
    cacheKeys: { prompt_cache_key },
  };
}

export function endUsersIn(headers: RequestHeaders): string[] {
  return sentAmong(END_USER_HEADERS, headers).map(([, user]) => user);
}

/** The same request, if its headers name nothing. */
export function withHeaderNames<Asked extends Pick<AskedRequest, "narrowing">>(
  request: Asked,
  headers: RequestHeaders,
): Asked {
  const users = endUsersIn(headers);
  const keys = sentAmong(CACHE_KEY_HEADERS, headers);
  if (users.length + keys.length === 0) return request;
  const { salt, endUsers = [], cacheKeys } = request.narrowing;
  const narrowing = {
    salt,
    endUsers: [...endUsers, ...users],
    cacheKeys: { ...cacheKeys, ...Object.fromEntries(keys) },
  };
  return { ...request, narrowing };
}

/** One salt for all of these. It is longer than any that a caller may send, so none can pass for it. */
export function saltWith(salt: string | undefined, others: Named = {}): string | undefined {
  if (Object.values(others).every((value) => value === undefined)) return salt;
  return JSON.stringify([salt, others]).padEnd(MAX_NAME_LENGTH + 1);
}

/** The fields of a body that `known` does not read. Of `metadata` it reads only the end user. */
export function unreadFields(body: JsonObject, known: z.ZodObject): [string, unknown][] {
  return Object.entries(body).filter(([field, value]) =>
    field === "metadata"
      ? isJsonObject(value) && Object.keys(value).some((key) => key !== "user_id")
      : !Object.hasOwn(known.shape, field),
  );
}

/** Most clients send a header's text as UTF-8, but browsers and Node send Latin-1. Both give one name. */
export function nameIn(value: RequestHeaders[string], header: string): string | undefined {
  const sent = value?.toString();
  if (!sent) return undefined;
  const bytes = Buffer.from(sent, "latin1");
  const text = isUtf8(bytes) ? bytes.toString() : sent;
  if (text.length > MAX_NAME_LENGTH) {
    throw invalid(header, `expected at most ${MAX_NAME_LENGTH} characters`);
  }
  return text;
}

function sentAmong(wanted: readonly string[], headers: RequestHeaders): [string, string][] {
  const sent: [string, string][] = [];
  for (const header of wanted) {
    const value = nameIn(headers[header], header);
    if (value !== undefined) sent.push([header, value]);
  }
  return sent;
}
