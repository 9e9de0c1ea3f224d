import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { GatewayProcess } from "../../gateway-process.ts";
import { usageOf } from "../../overhead/process-usage.ts";

/** Past the longest that the worker lets a task run. */
const TIMEOUT_MS = 60_000;
const POLL_MS = 200;
/** A tenth of a core. */
const IDLE_CPU_US = 100 * POLL_MS;

/** Waits until a gateway and its children are idle. Some work outlasts the request that began it. */
export async function settle(gateway: GatewayProcess): Promise<void> {
  const endMs = performance.now() + TIMEOUT_MS;
  while (performance.now() < endMs) {
    const beforeUs = familyCpuUs(gateway.pid);
    await sleep(POLL_MS);
    const isIdle = Math.abs(familyCpuUs(gateway.pid) - beforeUs) <= IDLE_CPU_US;
    if (isIdle && (await gateway.metric("open_requests", "")) === 0) return;
  }
  throw new Error("the gateway is still busy with requests that were hung up");
}

/** Not a number if a child ends while it is read, which no comparison takes for idle. */
function familyCpuUs(pid: number): number {
  const children =
    process.platform === "linux"
      ? readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8")
      : spawnSync("pgrep", ["-P", String(pid)], { encoding: "utf8" }).stdout;
  const pids = [pid, ...(children.match(/\d+/g) ?? []).map(Number)];
  try {
    return pids.reduce((sumUs, each) => sumUs + usageOf(each).cpuUs, 0);
  } catch {
    return Number.NaN;
  }
}
