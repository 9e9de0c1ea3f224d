import type { ModelFacts__Output as ModelFacts } from "../../../proto/worker/generated/kvfence/v1/ModelFacts.ts";
import type { Logger } from "../../core/log.ts";
import { hasCommonLane } from "../../isolation/lanes.ts";
import { type Assessment, type Finding, fails, holds } from "../assessment.ts";
import type { ReplicaContext } from "../context.ts";

const OVERRUN_LOG_INTERVAL_MS = 60_000;

/** With a slot for the common lane. */
export function longestCycleMs({ tenantLanes, laneSlotMs }: ModelFacts): number {
  return (tenantLanes + 1) * laneSlotMs;
}

/** Why a worker cannot keep the lanes that its model lists, if it cannot. It then gets no traffic. */
export function laneProblem(lanes: readonly string[], facts: ModelFacts): Finding | undefined {
  if (facts.tenantLanes < lanes.length) {
    const problem = `The model lists ${lanes.length} lanes, and the worker has ${facts.tenantLanes}.`;
    return { severity: "error", problem, fix: `Start it with --lanes ${lanes.length}.` };
  }
  if (lanes.length > 0 && facts.eviction !== "fenced") {
    const problem = "The worker's eviction is pooled, so its lanes would share their cache room.";
    return { severity: "error", problem, fix: "Start it with --eviction fenced." };
  }
  return undefined;
}

/** Promise P7, and its price. */
export function assessLanes(
  lanes: readonly string[],
  facts: ModelFacts,
  context: ReplicaContext,
): Assessment {
  const problem = laneProblem(lanes, facts);
  if (problem) return { claim: fails("the worker cannot keep the lanes"), findings: [problem] };
  const findings = [...laneNotes(lanes, facts, context)];
  if (lanes.length === 0) return { claim: fails("the model lists no lanes"), findings };

  const sharing = context.callers.find(
    ({ identity, policy }) => policy.scope === "shared" && lanes.includes(identity.tenant),
  );
  if (sharing) {
    const how = `${sharing.identity.tenant} has scope shared, so it hits on what others computed`;
    return { claim: fails(how), findings };
  }
  const slotCount = facts.tenantLanes + Number(hasCommonLane(lanes, context.callers));
  const price = `each gets ${facts.laneSlotMs} ms in every ${slotCount * facts.laneSlotMs} ms`;
  return { claim: holds(`for ${lanes.join(", ")}, while no slot overruns; ${price}`), findings };
}

function* laneNotes(
  lanes: readonly string[],
  facts: ModelFacts,
  { callers, limits }: ReplicaContext,
): Generator<Finding> {
  const { tenantLanes } = facts;
  if (2 * longestCycleMs(facts) > Math.min(limits.stallTimeoutMs, limits.drainTimeoutMs)) {
    yield {
      severity: "note",
      problem: `A cycle takes up to ${longestCycleMs(facts)} ms, so replies may be cut off as stalled, or in a drain.`,
      fix: "Shorten the slots, or raise limits.stallTimeoutMs and limits.drainTimeoutMs.",
    };
  }
  if (tenantLanes > lanes.length) {
    yield {
      severity: "note",
      problem: `The worker has ${tenantLanes} lanes, and the model lists ${lanes.length}. The spare ones stay idle.`,
      fix: `Start it with --lanes ${lanes.length}.`,
    };
  }
  const tenantCount = new Set(callers.map(({ identity }) => identity.tenant)).size;
  if (lanes.length > 0 && tenantCount * limits.tenantShare > 1) {
    yield {
      severity: "note",
      problem:
        "Other tenants together could take all of the gateway's places, which no lane covers.",
      fix: `Set limits.tenantShare to ${Math.floor(1000 / tenantCount) / 1000} or less.`,
    };
  }
}

/** By lane number: its tenant, or nothing for the common lane. */
export function overrunsByLane(
  lanes: readonly string[],
  counts: readonly number[],
): Map<string, number> {
  const names = lanes.length > 0 ? ["", ...lanes] : [];
  return new Map(names.map((name, number) => [name, counts[number] ?? 0]));
}

/** Logs a worker's new overruns, at most once a minute. */
export class OverrunLog {
  readonly #log: Logger;
  #logged: ReadonlyMap<string, number> = new Map();
  #quietUntilMs = Number.NEGATIVE_INFINITY;

  constructor(log: Logger) {
    this.#log = log;
  }

  note(overruns: ReadonlyMap<string, number>, nowMs: number): void {
    if (nowMs < this.#quietUntilMs) return;
    for (const [lane, total] of overruns) {
      const earlier = this.#logged.get(lane) ?? 0;
      // A worker that has restarted counts from zero.
      const count = total < earlier ? total : total - earlier;
      if (count === 0) continue;
      this.#log.warn({ lane, count }, "a lane's work overran its slots, which tenants can feel");
      this.#quietUntilMs = nowMs + OVERRUN_LOG_INTERVAL_MS;
    }
    this.#logged = overruns;
  }
}
