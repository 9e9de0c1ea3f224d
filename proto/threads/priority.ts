import { getPriority, setPriority } from "node:os";

/** Only Linux gives each thread a priority of its own. Nothing can raise it again. */
export function lowerThreadPriority(nice: number): void {
  if (process.platform === "linux" && nice > getPriority()) setPriority(nice);
}
