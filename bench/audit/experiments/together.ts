/** Enough for one request to reach the engine before another that is to queue behind it. */
export const QUEUE_LEAD_MS = 3;

/** Like `Promise.all`, but a failure waits for the rest, so that none runs on into the next trial. */
export async function together<Results extends unknown[]>(
  ...requests: { [Index in keyof Results]: Promise<Results[Index]> }
): Promise<Results> {
  await Promise.allSettled(requests);
  return Promise.all(requests) as Promise<Results>;
}
