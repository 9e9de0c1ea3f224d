import type { Caller } from "../../../identity/caller.ts";
import { laneCountOf, maxRunningPerLane } from "../../../isolation/lanes.ts";
import { type Assessment, fails, holds } from "../../assessment.ts";
import type { Adapter } from "../wire/generation/adapter.ts";

/** Promise P7 where the gateway keeps the lanes, and its price. */
export function assessLanes(adapter: Adapter, callers: readonly Caller[]): Assessment {
  const { lanes, lanePacing } = adapter.entry;
  if (lanes.length === 0) return { claim: fails("the model lists no lanes"), findings: [] };
  const count = laneCountOf(lanes, callers);
  const maxRunning = maxRunningPerLane(lanePacing, count, adapter.maxRunningRequests);
  if (maxRunning === 0) {
    const problem = `The engine is not sure to run a request of each of ${count} lanes at once, so it gets no traffic.`;
    const fix = adapter.dialect.hasSlots
      ? `Start it with --parallel ${count} or more, and without --kv-unified.`
      : "Let it run more requests at once, and say so in maxRunningRequests.";
    const findings = [{ severity: "error", problem, fix } as const];
    return { claim: fails("the engine cannot keep the lanes"), findings };
  }
  const sharing = callers.find(
    ({ identity, policy }) => policy.scope === "shared" && lanes.includes(identity.tenant),
  );
  if (sharing && sharing.policy.padding === undefined) {
    const how = `${sharing.identity.tenant} has scope shared, so it hits on what others computed`;
    return { claim: fails(how), findings: [] };
  }
  const percent = Math.round((100 * lanePacing.promptShare) / count);
  const price =
    `each gets ${percent}% of the time for its prompts, of up to ${lanePacing.maxPromptTokens} ` +
    `tokens, and runs ${maxRunning} at once`;
  const how = `by pacing, for ${lanes.join(", ")}, while no reply is late; ${price}`;
  return { claim: holds(how), findings: [] };
}
