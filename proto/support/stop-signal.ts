/** Resolves at the first SIGINT or SIGTERM. A second one ends the process at once, as usual. */
export function stopRequested(): Promise<void> {
  const signals = ["SIGINT", "SIGTERM"] as const;
  return new Promise((resolve) => {
    const stop = (): void => {
      for (const signal of signals) process.off(signal, stop);
      resolve();
    };
    for (const signal of signals) process.on(signal, stop);
  });
}

/**
 * Ends the process by SIGTERM unless it exits by itself in time. `process.exit()` would not do: it
 * waits for a write that is blocked in the kernel.
 */
export function forceExitAfter(graceMs: number): void {
  const terminate = (): void => {
    process.removeAllListeners("SIGTERM");
    process.kill(process.pid, "SIGTERM");
  };
  setTimeout(terminate, graceMs).unref();
}
