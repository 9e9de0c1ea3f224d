import type { Signal } from "../core/cancellation.ts";
import { withDeadline } from "../core/deadline.ts";
import type { Job, Replica } from "../engines/replica.ts";

const COUNT_TIMEOUT_MS = 10_000;

/** The engine's count of a prompt's tokens, or else its UTF-8 bytes, which are never fewer. */
export async function promptLengthOf(replica: Replica, job: Job, signal: Signal): Promise<number> {
  const counted = await withDeadline(signal, COUNT_TIMEOUT_MS, (limited) =>
    replica.countTokens(job, limited),
  ).catch(() => undefined);
  if (counted !== undefined) return counted;
  const { input } = job.request;
  // The JSON's own syntax stands in for the template's text.
  return Buffer.byteLength(input.kind === "text" ? input.text : JSON.stringify(input));
}
