// Sleeps until the time in a shared cell, then tells the main thread. See `alarm.ts`.
import { parentPort, workerData } from "node:worker_threads";
import { NS_PER_MS, UNSET } from "./alarm.ts";

const cell: BigInt64Array = workerData;

for (;;) {
  const atNs = Atomics.load(cell, 0);
  const leftMs =
    atNs === UNSET ? Number.POSITIVE_INFINITY : Number(atNs - process.hrtime.bigint()) / NS_PER_MS;
  if (leftMs > 0) Atomics.wait(cell, 0, atNs, leftMs);
  else if (Atomics.compareExchange(cell, 0, atNs, UNSET) === atNs) parentPort?.postMessage(null);
}
