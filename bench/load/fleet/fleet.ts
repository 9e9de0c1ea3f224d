import { monitorEventLoopDelay } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import type { GatewayProcess } from "../../gateway-process.ts";
import { addOutcome, type Outcomes } from "../../overhead/reply-check.ts";
import type { Rig } from "../../overhead/rig.ts";
import { userKeys } from "../../overhead/workload.ts";
import { sum } from "../../stats/sum.ts";
import { Client } from "../client.ts";
import type { Finding, ScenarioFlags } from "../scenario.ts";
import { startStateStore } from "../state-store.ts";
import { play } from "./callers.ts";
import { type Contender, startContenders } from "./contenders.ts";
import { findingOf, type Result } from "./summary.ts";
import { USER_COUNT } from "./workload.ts";

const GATEWAY_COUNT = 4;
const WARM_UP_SHARE = 0.25;
const PICK_OUTCOMES = ["picked", "refused", "declined", "unfit", "away"];
const LAG_RESOLUTION_MS = 10;

/** Several ways to route the same agents, side by side, each on modelled replicas of its own. */
export async function fleet(rig: Rig, flags: ScenarioFlags): Promise<Finding> {
  const contenders = await startContenders(rig, flags.picker);
  const keys = userKeys(USER_COUNT, USER_COUNT);
  const models = Object.assign({}, ...contenders.map((contender) => contender.models));
  const config = { ...(await startStateStore(rig)), keys, models, publicPrompts: {} };
  const gateways: GatewayProcess[] = [];
  while (gateways.length < (flags.gateways ?? GATEWAY_COUNT)) {
    gateways.push(await rig.startGatewayWith(config));
  }
  const clients = gateways.map(({ url }) => rig.own(new Client(url, 0)));

  const warmUpMs = 1000 * flags.window * WARM_UP_SHARE;
  const startMs = performance.now() + warmUpMs;
  const endMs = startMs + 1000 * flags.window;
  const course = { seed: flags.seed, keys, clients, warmUpMs, startMs, endMs };
  const run = async (contender: Contender): Promise<Result> => {
    const [visits, hitRatio] = await Promise.all([
      play(contender, course),
      hitRatioOf(contender, startMs, endMs),
    ]);
    return { name: contender.name, visits, hitRatio };
  };
  const lag = monitorEventLoopDelay({ resolution: LAG_RESOLUTION_MS });
  lag.enable();
  const results = await Promise.all(contenders.map(run));
  lag.disable();

  return findingOf(results, {
    startMs,
    endMs,
    p99LagMs: Math.max(0, lag.percentile(99) / 1e6 - LAG_RESOLUTION_MS),
    picks: await picksOf(gateways),
  });
}

async function picksOf(gateways: readonly GatewayProcess[]): Promise<Outcomes> {
  const picks: Outcomes = {};
  for (const { metric } of gateways) {
    for (const outcome of PICK_OUTCOMES) {
      const count = await metric("picks_total", `outcome="${outcome}"`);
      if (count > 0) addOutcome(picks, outcome, count);
    }
  }
  return picks;
}

/** The cached share of the prompt tokens that its replicas admit between the two times. */
async function hitRatioOf(
  { replicas }: Contender,
  startMs: number,
  endMs: number,
): Promise<number> {
  const totalsAt = async (atMs: number): Promise<{ prompt: number; cached: number }> => {
    await sleep(Math.max(0, atMs - performance.now()));
    return {
      prompt: sum(replicas.map(({ engine }) => engine.totals.promptTokens)),
      cached: sum(replicas.map(({ engine }) => engine.totals.cachedTokens)),
    };
  };
  const before = await totalsAt(startMs);
  const after = await totalsAt(endMs);
  return (after.cached - before.cached) / (after.prompt - before.prompt);
}
