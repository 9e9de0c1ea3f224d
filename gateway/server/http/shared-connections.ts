import type { Server } from "node:http";
import type { Socket } from "node:net";
import type { Commons } from "../../limits/commons.ts";

const CHECK_INTERVAL_MS = 100;
/** A thread with time to spare loses nothing by having more than its share. */
const BUSY_SHARE = 0.7;
const TOLERATED_EXCESS = 1.1;
/** Of the excess, at each check. Some come back, and the rest need time to arrive elsewhere. */
const SHED_SHARE = 0.25;

/**
 * Bounds the connections of all threads together, and evens them out. A connection goes to the thread
 * that wakes first, and stays there. So a busy thread that has too many ends a few after their replies.
 */
export function shareConnections(server: Server, own: ReadonlySet<Socket>, commons: Commons): void {
  const total = commons.cell("connections");
  const count = (change: number): number => commons.exclusively(() => (total.value += change));
  server.on("connection", (socket) => {
    socket.once("close", () => count(-1));
    if (count(1) > server.maxConnections) socket.destroy();
  });

  let shedCount = 0;
  let lastUse = performance.eventLoopUtilization();
  const check = setInterval(() => {
    const use = performance.eventLoopUtilization();
    const isBusy = performance.eventLoopUtilization(use, lastUse).utilization > BUSY_SHARE;
    const excess = own.size - Math.ceil((TOLERATED_EXCESS * total.value) / commons.threadCount);
    shedCount = isBusy ? SHED_SHARE * excess : 0;
    lastUse = use;
  }, CHECK_INTERVAL_MS).unref();
  server.once("close", () => clearInterval(check));
  server.prependListener("request", (_request, response) => {
    if (shedCount-- > 0) response.shouldKeepAlive = false;
  });
}
