import type { GatewayError } from "../core/errors.ts";
import type { ReplyHeaders } from "../core/headers.ts";
import { labelHeader } from "../guards/flow/wire.ts";
import type { Handling } from "./context.ts";

const MAX_FIELD_NAME_LENGTH = 64;
/** Proxies commonly allow 4 KB for all of a reply's headers. */
const MAX_LIST_LENGTH = 1024;

/** Tells the caller how its request was handled. None of it depends on any other caller. */
export function replyHeaders(id: string, handling: Handling | undefined): ReplyHeaders {
  const headers: ReplyHeaders = { "x-request-id": id };
  if (handling?.job === undefined) return headers;
  const { model, fallbackFrom, job, sharing, dropped, guard } = handling;
  if (fallbackFrom) headers["kvfence-fallback"] = headerText(model);
  headers["kvfence-scope"] = job.resolved.scope;
  if (job.request.priority === "batch") headers["kvfence-priority"] = "batch";
  if (sharing) headers["kvfence-public"] = sharing.publicUse;
  if (sharing?.publicTokens) headers["kvfence-public-tokens"] = sharing.publicTokens;
  if (job.promptName) headers["kvfence-public-prompt"] = headerText(job.promptName);
  const { applicationPrefix } = job;
  if (applicationPrefix) headers["kvfence-prefix"] = headerText(applicationPrefix.name);
  if (dropped.size > 0) headers["kvfence-ignored-fields"] = nameList(dropped);
  if (guard?.label) headers["kvfence-label"] = labelHeader(guard.label);
  return headers;
}

/** The headers that HTTP expects beside an error's status. */
export function errorHeaders({
  status,
  retryAfterMs,
  allow,
  challenge = "Bearer",
}: GatewayError): ReplyHeaders {
  if (allow !== undefined) return { allow };
  if (status === 401) return { "www-authenticate": challenge };
  if (status === 408) return { connection: "close" };
  if (retryAfterMs !== undefined) {
    // SDKs read the second, and so do not wait a whole second for a few milliseconds.
    const seconds = Math.ceil(retryAfterMs / 1000);
    return { "retry-after": `${seconds}`, "retry-after-ms": `${Math.ceil(retryAfterMs)}` };
  }
  return status === 503 ? { "retry-after": "1" } : {};
}

function nameList(names: Iterable<string>): string {
  let list = "";
  for (const name of names) {
    const longer = `${list}${list && ", "}${headerText(name.slice(0, MAX_FIELD_NAME_LENGTH))}`;
    if (longer.length > MAX_LIST_LENGTH) break;
    list = longer;
  }
  return list;
}

function headerText(text: string): string {
  return encodeURIComponent(text.toWellFormed());
}
