import { setTimeout as sleep } from "node:timers/promises";
import type { GatewayProcess } from "../../gateway-process.ts";
import { familyUsageOf } from "../../overhead/process-usage.ts";

/** Past the longest that the worker lets a task run. */
const TIMEOUT_MS = 60_000;
const POLL_MS = 200;
/** A tenth of a core. */
const IDLE_CPU_US = 100 * POLL_MS;

/** Waits until a gateway and its children are idle. Some work outlasts the request that began it. */
export async function settle(gateway: GatewayProcess): Promise<void> {
  const endMs = performance.now() + TIMEOUT_MS;
  while (performance.now() < endMs) {
    const beforeUs = familyUsageOf(gateway.pid).cpuUs;
    await sleep(POLL_MS);
    const isIdle = Math.abs(familyUsageOf(gateway.pid).cpuUs - beforeUs) <= IDLE_CPU_US;
    if (isIdle && (await gateway.metric("open_requests", "")) === 0) return;
  }
  throw new Error("the gateway is still busy with requests that were hung up");
}
