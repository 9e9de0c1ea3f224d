import type { Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { withDeadline } from "../core/deadline.ts";
import type { Replica } from "../engines/replica.ts";
import type { Job } from "../isolation/placement.ts";

const COUNT_TIMEOUT_MS = 10_000;

/** The engine's count of a prompt's tokens, or else its UTF-8 bytes, which are never fewer. */
export async function promptLengthOf(
  replica: Replica,
  job: Job,
  signal: Signal,
  clock: Clock,
): Promise<number> {
  const count = (limited: AbortSignal): Promise<number | undefined> =>
    replica.countTokens(job, limited);
  const counted = await withDeadline(signal, COUNT_TIMEOUT_MS, count, clock).catch(() => undefined);
  if (counted !== undefined) return counted;
  const { input } = job.request;
  // The JSON's own syntax stands in for the template's text.
  return Buffer.byteLength(input.kind === "text" ? input.text : JSON.stringify(input));
}
