import type { IncomingMessage, OutgoingHttpHeaders } from "node:http";
import { invalid } from "../apis/fields.ts";
import type { Job } from "../fleet/replica.ts";

const MAX_SESSION_LENGTH = 1024;
const MAX_NAMED_FIELDS = 32;
const MAX_FIELD_NAME_LENGTH = 64;

export function sessionOf({ headers }: IncomingMessage): string | undefined {
  const session = headers["kvfence-session"]?.toString();
  if ((session?.length ?? 0) > MAX_SESSION_LENGTH) {
    throw invalid("Kvfence-Session", `expected at most ${MAX_SESSION_LENGTH} characters`);
  }
  return session || undefined;
}

/** Tells the caller how its request was placed. None of it depends on any other caller. */
export function placementHeaders(job: Job, ignoredFields: readonly string[]): OutgoingHttpHeaders {
  const headers: OutgoingHttpHeaders = { "kvfence-scope": job.placement.scope };
  if (job.publicPrompt) headers["kvfence-public-prompt"] = headerText(job.publicPrompt.name);
  if (ignoredFields.length > 0) {
    headers["kvfence-ignored-fields"] = ignoredFields
      .slice(0, MAX_NAMED_FIELDS)
      .map((name) => headerText(name.slice(0, MAX_FIELD_NAME_LENGTH)))
      .join(", ");
  }
  return headers;
}

function headerText(text: string): string {
  return encodeURIComponent(text.toWellFormed());
}
