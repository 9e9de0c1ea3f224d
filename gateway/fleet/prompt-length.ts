import type { Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { withDeadline } from "../core/deadline.ts";
import { repeatedBytesOf } from "../core/request.ts";
import type { Replica } from "../engines/replica.ts";
import type { Job } from "../isolation/job.ts";

const COUNT_TIMEOUT_MS = 10_000;
/** Under lanes, a count waits for its slot, and may need more than one. */
const COUNT_CYCLES = 3;

/** Nothing if the engine has no way to say. */
export function countTokens(
  replica: Replica,
  job: Job,
  signal: Signal,
  clock: Clock,
): Promise<number | undefined> {
  return withDeadline(
    signal,
    COUNT_TIMEOUT_MS + COUNT_CYCLES * (replica.laneCycleMs ?? 0),
    (limited) => replica.countTokens(job, limited),
    clock,
  );
}

/** The engine's count of a prompt's tokens, or else its UTF-8 bytes, which are never fewer. */
export async function promptLengthOf(
  replica: Replica,
  job: Job,
  signal: Signal,
  clock: Clock,
): Promise<number> {
  const counted = await countTokens(replica, job, signal, clock).catch(() => undefined);
  if (counted !== undefined) return counted;
  // Writing out a long prompt is costly, and nobody would wait for the result.
  signal.throwIfAborted();
  const { input } = job.request;
  // The JSON's own syntax stands in for the template's text.
  const text = input.kind === "text" ? input.text : JSON.stringify(input);
  return Buffer.byteLength(text) + repeatedBytesOf(job.request);
}
