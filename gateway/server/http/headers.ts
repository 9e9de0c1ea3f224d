import type { IncomingMessage, OutgoingHttpHeaders } from "node:http";
import { invalid } from "../../apis/fields.ts";
import type { Job, Sharing } from "../../engines/replica.ts";

const MAX_SESSION_LENGTH = 1024;
const MAX_FIELD_NAME_LENGTH = 64;
/** Proxies commonly allow 4 KB for all of a reply's headers. */
const MAX_LIST_LENGTH = 1024;

export function sessionOf({ headers }: IncomingMessage): string | undefined {
  const session = headers["kvfence-session"]?.toString();
  if ((session?.length ?? 0) > MAX_SESSION_LENGTH) {
    throw invalid("Kvfence-Session", `expected at most ${MAX_SESSION_LENGTH} characters`);
  }
  return session || undefined;
}

/** Tells the caller how its request was placed. None of it depends on any other caller. */
export function placementHeaders(
  job: Job,
  sharing: Sharing | undefined,
  ignoredFields: readonly string[],
): OutgoingHttpHeaders {
  const headers: OutgoingHttpHeaders = { "kvfence-scope": job.placement.scope };
  if (sharing) headers["kvfence-public"] = sharing.publicUse;
  if (sharing?.publicTokens) headers["kvfence-public-tokens"] = sharing.publicTokens;
  if (job.publicPrompt) headers["kvfence-public-prompt"] = headerText(job.publicPrompt.name);
  if (ignoredFields.length > 0) headers["kvfence-ignored-fields"] = nameList(ignoredFields);
  return headers;
}

function nameList(names: readonly string[]): string {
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
