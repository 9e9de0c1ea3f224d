/** Waits for `event`, which must not reject, or until the time is up. */
export function waitAtMost(durationMs: number, event: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, durationMs);
    void event.then(() => {
      clearTimeout(timer);
      resolve();
    });
  });
}
