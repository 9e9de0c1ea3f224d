// Loaded into the gateway under test. It appends the length of each long turn of the event loop to a file.
import { appendFileSync, readFileSync } from "node:fs";

const LONG_TURN_MS = 3;

const file = new URL(import.meta.url).searchParams.get("file") ?? "";

/** A clock that stops while the thread waits for a core, so that other programs lengthen no turn. */
function ownMs(): number {
  if (process.platform !== "linux") return performance.now();
  const [, waitedNs] = readFileSync("/proc/thread-self/schedstat", "latin1").split(" ");
  return performance.now() - Number(waitedNs) / 1e6;
}

let lastMs = ownMs();
setInterval(() => {
  const turnMs = ownMs() - lastMs;
  if (turnMs > LONG_TURN_MS) appendFileSync(file, `${turnMs}\n`);
  lastMs = ownMs();
}, 1).unref();
