import { randomKey } from "../gateway-process.ts";
import { addOutcome, describeOutcomes, type Outcomes } from "../overhead/reply-check.ts";
import type { Rig } from "../overhead/rig.ts";
import { chatBody } from "../overhead/workload.ts";
import { formatNumber } from "../report/numbers.ts";
import { formatTable } from "../report/table.ts";
import { median, quantile } from "../stats/quantile.ts";
import { type Answer, Client, hasOtherThan } from "./client.ts";
import { FINITE_ENGINE } from "./finite-engine.ts";
import type { Finding, ScenarioFlags } from "./scenario.ts";
import { closedLoop, firstTokenTimesMs, openLoop, outcomesOf, type Visit } from "./traffic.ts";

const EXCESS = 20;
const RATE_LIMIT_PER_SECOND = 20;
const CONCURRENCY_LIMIT = 16;
const NEIGHBOUR_PER_SECOND = 40;
const REFUSALS = ["429 rate_limited", "429 too_many_requests", "503 overloaded"];

type Ask = () => Promise<Answer>;

interface Condition {
  readonly name: string;
  readonly askAsNeighbour: Ask;
  disturb(seconds: number): Promise<Outcomes>;
}

interface Tally {
  readonly condition: Condition;
  visits: Visit[];
  readonly noisyOutcomes: Outcomes;
}

/** A polite caller's time to first token, alone and beside a caller far past each limit. */
export async function neighbour(rig: Rig, { rounds, seconds }: ScenarioFlags): Promise<Finding> {
  const tallies = (await startConditions(rig)).map(
    (condition): Tally => ({ condition, visits: [], noisyOutcomes: {} }),
  );
  // The rounds share out the phase's length. One more goes first, as a warm-up.
  const turnSeconds = seconds / rounds;
  for (let round = 0; round <= rounds; round++) {
    for (const tally of tallies) {
      const [visits, noise] = await Promise.all([
        openLoop(NEIGHBOUR_PER_SECOND, turnSeconds, tally.condition.askAsNeighbour),
        tally.condition.disturb(turnSeconds),
      ]);
      if (round === 0) continue;
      tally.visits = tally.visits.concat(visits);
      for (const [outcome, count] of Object.entries(noise))
        addOutcome(tally.noisyOutcomes, outcome, count);
    }
  }
  return findingOf(tallies);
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

function findingOf(tallies: readonly Tally[]): Finding {
  const aloneP99Ms = quantile(firstTokenTimesMs(tallies[0]?.visits ?? []), 0.99);
  const conditions = tallies.map(({ condition, visits, noisyOutcomes }) => {
    const timesMs = firstTokenTimesMs(visits);
    const p99Ms = quantile(timesMs, 0.99);
    return {
      name: condition.name,
      medianMs: median(timesMs),
      p99Ms,
      p99OverAlone: p99Ms / aloneP99Ms,
      outcomes: outcomesOf(visits),
      noisyOutcomes,
    };
  });
  const summary = formatTable([
    ["Neighbour's first token", "Median ms", "p99 ms", "× alone", "Neighbour", "Noisy caller"],
    ...conditions.map((row) => [
      row.name,
      ...[row.medianMs, row.p99Ms, row.p99OverAlone].map(formatNumber),
      ...[row.outcomes, row.noisyOutcomes].map(describeOutcomes),
    ]),
  ]);
  const hasFailures = conditions.some(
    ({ outcomes, noisyOutcomes }) =>
      hasOtherThan(outcomes) || hasOtherThan(noisyOutcomes, REFUSALS),
  );
  return { figures: { conditions }, summary, hasFailures };
}
