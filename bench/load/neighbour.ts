import { randomKey } from "../gateway-process.ts";
import type { Rig } from "../overhead/rig.ts";
import { chatBody } from "../overhead/workload.ts";
import { Client, hasOtherThan } from "./client.ts";
import { type Ask, type Condition, compare, formatComparison } from "./comparison.ts";
import { FINITE_ENGINE } from "./finite-engine.ts";
import type { Finding, ScenarioFlags } from "./scenario.ts";
import { closedLoop, openLoop, outcomesOf } from "./traffic.ts";

const EXCESS = 20;
const RATE_LIMIT_PER_SECOND = 20;
const CONCURRENCY_LIMIT = 16;
const NEIGHBOUR_PER_SECOND = 40;
const REFUSALS = ["429 rate_limited", "429 too_many_requests", "503 overloaded"];

/** A polite caller's time to first token, alone and beside a caller far past each limit. */
export async function neighbour(rig: Rig, { rounds, seconds }: ScenarioFlags): Promise<Finding> {
  const schedule = { rounds, seconds, perSecond: NEIGHBOUR_PER_SECOND };
  const conditions = await compare(await startConditions(rig), schedule);
  const hasFailures = conditions.some(
    ({ outcomes, noisyOutcomes }) =>
      hasOtherThan(outcomes) || hasOtherThan(noisyOutcomes, REFUSALS),
  );
  return { figures: { conditions }, summary: formatComparison(conditions), hasFailures };
}

async function startConditions(rig: Rig): Promise<Condition[]> {
  const quiet = { key: randomKey(), tenant: "quiet", user: "quiet" };
  const fast = { key: randomKey(), tenant: "fast", user: "fast" };
  const wide = { key: randomKey(), tenant: "wide", user: "wide" };
  const rate = { requestsPerMinute: 60 * RATE_LIMIT_PER_SECOND, burstSeconds: 1 };
  const mock = await rig.startMock(FINITE_ENGINE);
  const body = chatBody({ sizeKb: 1, isStreamed: true });
  const start = async (config: object): Promise<(caller: { key: string }) => Ask> => {
    const gateway = await rig.startGateway(mock, config);
    const client = rig.own(new Client(gateway.url, FINITE_ENGINE.replyTokens));
    return ({ key }) =>
      () =>
        client.ask({ key, body, isStreamed: true });
  };
  const limited = await start({
    keys: [quiet, { ...fast, policy: "metered" }, wide],
    policies: { metered: { rate } },
    limits: { maxRequestsPerParty: CONCURRENCY_LIMIT },
  });
  const unlimited = await start({ keys: [quiet, wide] });

  return [
    { name: "alone", askAsNeighbour: limited(quiet), disturb: async () => ({}) },
    {
      name: `beside ${EXCESS} times a rate limit`,
      askAsNeighbour: limited(quiet),
      disturb: async (seconds) =>
        outcomesOf(await openLoop(EXCESS * RATE_LIMIT_PER_SECOND, seconds, limited(fast))),
    },
    {
      name: `beside ${EXCESS} times a concurrency limit`,
      askAsNeighbour: limited(quiet),
      disturb: (seconds) => closedLoop(EXCESS * CONCURRENCY_LIMIT, seconds, limited(wide)),
    },
    // Shows that this much noise does hurt, so that a low ratio above is the limits' doing.
    {
      name: "control: the same with default limits",
      askAsNeighbour: unlimited(quiet),
      disturb: (seconds) => closedLoop(EXCESS * CONCURRENCY_LIMIT, seconds, unlimited(wide)),
    },
  ];
}
