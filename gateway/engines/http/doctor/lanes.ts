import type { Caller } from "../../../identity/caller.ts";
import { laneCountOf, placesPerLane } from "../../../isolation/lanes.ts";
import { type Assessment, fails, holds } from "../../diagnosis.ts";
import type { Adapter } from "../wire/generation/adapter.ts";

/** Promise P7 where the gateway keeps the lanes, and its price. */
export function assessLanes(adapter: Adapter, callers: readonly Caller[]): Assessment {
  const { lanes, lanePacing } = adapter.entry;
  if (lanes.length === 0) return { verdict: fails("the model lists no lanes"), findings: [] };
  const count = laneCountOf(lanes, callers);
  const placeCount = placesPerLane(lanePacing, count, adapter.maxRunningRequests);
  if (placeCount === 0) {
    const problem = `The engine is not sure to run a request of each of ${count} lanes at once, so it gets no traffic.`;
    const fix = adapter.dialect.hasSlots
      ? `Start it with --parallel ${count} or more, and without --kv-unified.`
      : "Let it run more requests at once, and say so in maxRunningRequests.";
    const findings = [{ severity: "error", problem, fix } as const];
    return { verdict: fails("the engine cannot keep the lanes"), findings };
  }
  const sharing = callers.find(
    ({ identity, policy }) => policy.scope === "shared" && lanes.includes(identity.tenant),
  );
  if (sharing && sharing.policy.padding === undefined) {
    const how = `${sharing.identity.tenant} has scope shared, so it hits on what others computed`;
    return { verdict: fails(how), findings: [] };
  }
  const percent = Math.round((100 * lanePacing.promptShare) / count);
  const price =
    `each gets ${percent}% of the time for its prompts, of up to ${lanePacing.maxPromptTokens} ` +
    `tokens, and runs ${placeCount} at once`;
  const how = `by pacing, for ${lanes.join(", ")}, while no reply is late; ${price}`;
  return { verdict: holds(how), findings: [] };
}
