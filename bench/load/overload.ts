import { formatBytes, formatNumber, formatPercent } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { describeOutcomes, OK } from "../overhead/reply-check.ts";
import type { Rig } from "../overhead/rig.ts";
import { chatBody, userKeys } from "../overhead/workload.ts";
import { median } from "../stats/quantile.ts";
import { mean } from "../stats/sum.ts";
import { type Answer, Client, hasOtherThan } from "./client.ts";
import { CAPACITY_PER_SECOND, FINITE_ENGINE } from "./finite-engine.ts";
import { MemoryWatch } from "./memory-watch.ts";
import type { Finding, ScenarioFlags } from "./scenario.ts";
import { firstTokenTimesMs, openLoop, outcomesOf, rotation, type Visit } from "./traffic.ts";

const TENANT_COUNT = 40;
const OVERLOAD = 3;
/** At exactly its capacity no server can work off a queue, so a lighter phase comes last. */
const LOADS = [1, OVERLOAD, 1, 0.5];
const SAMPLE_INTERVAL_MS = 250;
const SHED = "503 overloaded";

interface Phase {
  /** As a multiple of the engine's capacity. */
  readonly load: number;
  readonly startMs: number;
  readonly endMs: number;
  readonly visits: readonly Visit[];
}

/** Many tenants, each within its limits, that together ask for far more than the engine can do. */
export async function overload(rig: Rig, { seconds }: ScenarioFlags): Promise<Finding> {
  const keys = userKeys(TENANT_COUNT, TENANT_COUNT);
  const busiestPerMinute = (60 * OVERLOAD * CAPACITY_PER_SECOND) / TENANT_COUNT;
  const limits = {
    // Enough to keep the engine fed. The rest wait in the gateway, where turns are fair.
    maxRequests: 2 * FINITE_ENGINE.pace.maxRunning,
    tenantRate: { requestsPerMinute: Math.ceil(2 * busiestPerMinute) },
  };
  const gateway = await rig.startGateway(await rig.startMock(FINITE_ENGINE), { keys, limits });
  const client = rig.own(new Client(gateway.url, FINITE_ENGINE.replyTokens));
  const memory = rig.own(new MemoryWatch(gateway.pid, SAMPLE_INTERVAL_MS));
  const body = chatBody({ sizeKb: 1, isStreamed: true });
  const nextTenant = rotation(keys);
  const ask = (): Promise<Answer> => client.ask({ key: nextTenant().key, body, isStreamed: true });

  // Each phase starts by the clock, whatever the one before has left unanswered.
  const firstStartMs = performance.now();
  const phases = await Promise.all(
    LOADS.map(async (load, index): Promise<Phase> => {
      const startMs = firstStartMs + 1000 * seconds * index;
      const visits = await openLoop(load * CAPACITY_PER_SECOND, seconds, ask, startMs);
      return { load, startMs, endMs: startMs + 1000 * seconds, visits };
    }),
  );
  return findingOf(phases, memory);
}

function findingOf(phases: readonly Phase[], memory: MemoryWatch): Finding {
  const visits = phases.flatMap((phase) => phase.visits);
  const peakPerSecond = Math.max(...phases.flatMap((phase) => completionsBySecond(visits, phase)));
  const rows = phases.map((phase) => {
    const completions = completionsBySecond(visits, phase);
    const completionsPerSecond = mean(completions);
    return {
      load: phase.load,
      completionsPerSecond,
      shareOfPeak: completionsPerSecond / peakPerSecond,
      worstShareOfPeak: Math.min(...completions) / peakPerSecond,
      medianFirstTokenMs: median(firstTokenTimesMs(phase.visits)),
      peakBytes: memory.peakBytes(phase.startMs, phase.endMs),
      outcomes: outcomesOf(phase.visits),
    };
  });
  const recoverySeconds = recoverySecondsOf(phases.at(-1));

  const table = formatTable([
    ["Load", "Completions/s", "Of peak", "Worst second", "First token ms", "Memory", "Outcomes"],
    ...rows.map((row) => [
      `${row.load} × capacity`,
      formatNumber(row.completionsPerSecond),
      formatPercent(row.shareOfPeak),
      formatPercent(row.worstShareOfPeak),
      formatNumber(row.medianFirstTokenMs),
      formatBytes(row.peakBytes),
      describeOutcomes(row.outcomes),
    ]),
  ]);
  const recovery =
    recoverySeconds === null
      ? "Requests still queued when the last phase ended."
      : `Requests stopped queueing ${formatNumber(recoverySeconds)} s into the last phase.`;
  return {
    figures: {
      capacityPerSecond: CAPACITY_PER_SECOND,
      peakPerSecond,
      phases: rows,
      recoverySeconds,
    },
    summary: `${table}\nThe best second had ${peakPerSecond} completions. ${recovery}`,
    hasFailures: rows.some(({ outcomes }) => hasOtherThan(outcomes, [SHED])),
  };
}

/** Counts what ended during the phase, whichever phase sent it. */
function completionsBySecond(visits: readonly Visit[], { startMs, endMs }: Phase): number[] {
  const counts = new Array<number>(Math.round((endMs - startMs) / 1000)).fill(0);
  for (const { outcome, endedAtMs } of visits) {
    const second = Math.floor((endedAtMs - startMs) / 1000);
    const count = counts[second];
    if (outcome === OK && count !== undefined) counts[second] = count + 1;
  }
  return counts;
}

/** Until a request first got its first token within twice the engine's own time. */
function recoverySecondsOf(phase: Phase | undefined): number | null {
  const promptMs = 2 * FINITE_ENGINE.pace.firstTokenMs;
  const first = phase?.visits.find(
    ({ firstTokenAtMs, dueAtMs }) => firstTokenAtMs - dueAtMs < promptMs,
  );
  return phase && first ? (first.dueAtMs - phase.startMs) / 1000 : null;
}
