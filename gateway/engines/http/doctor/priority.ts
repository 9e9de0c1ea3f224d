import type { Caller } from "../../../identity/caller.ts";
import type { Finding } from "../../assessment.ts";
import type { Adapter } from "../wire/generation/adapter.ts";

/** What would let the engine's own queue put batch work last, where some key has any. */
export function priorityFindings(
  adapter: Adapter,
  callers: readonly Caller[],
  pluginOrders: boolean,
): Finding[] {
  const { engine } = adapter.entry;
  if (!adapter.generates || !callers.some(({ policy }) => policy.priority === "batch")) return [];
  if (engine === "vllm" && !pluginOrders) {
    const problem = "Batch requests go last in the gateway's queue, but not in vLLM's.";
    const fix = "Start it with this release's plugin and --scheduling-policy priority.";
    return [{ severity: "note", problem, fix }];
  }
  if (engine !== "sglang" || adapter.yieldingPriority !== undefined) return [];
  const problem = "Batch requests go last in the gateway's queue, but not in SGLang's.";
  const fix = "Start it with --enable-priority-scheduling --default-priority-value 0.";
  return [{ severity: "note", problem, fix }];
}
