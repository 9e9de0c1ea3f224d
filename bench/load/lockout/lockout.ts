import { randomKey } from "../../gateway-process.ts";
import { MODEL } from "../../overhead/mock/settings.ts";
import { Rig } from "../../overhead/rig.ts";
import { userKeys } from "../../overhead/workload.ts";
import { Client, HUNG_UP, hasOtherThan } from "../client.ts";
import { type Condition, type ConditionResult, compare, formatComparison } from "../comparison.ts";
import { FINITE_ENGINE } from "../finite-engine.ts";
import { type Finding, namedBy, type ScenarioFlags } from "../scenario.ts";
import { startOffender } from "./offender.ts";
import { settle } from "./settle.ts";
import { OWN_MODEL, TRICKS, type Trick, USER_COUNT } from "./tricks.ts";

/** A neighbour's time to first token under default limits, alone and beside each of a tenant's tricks. */
export async function lockout(_rig: Rig, flags: ScenarioFlags): Promise<Finding> {
  // Ten tricks take long. Rounds are halved, not turns shortened, so that a trick can play out.
  const rounds = Math.max(1, Math.floor(flags.rounds / 2));
  const seconds = (rounds * flags.seconds) / flags.rounds;
  const tricks = [];
  let hasFailures = false;
  for (const trick of namedBy(flags.trick, TRICKS)) {
    const schedule = { rounds, seconds, perSecond: trick.stage.perSecond };
    // Processes of its own, so that no trick is blamed for what an earlier one left behind.
    const results = await Rig.run(async (rig) =>
      compare(await startConditions(rig, trick, flags.offenderNice), schedule),
    );
    const [alone, beside] = results as [ConditionResult, ConditionResult];
    tricks.push({ name: trick.name, alone, beside });
    hasFailures ||=
      results.some(({ outcomes }) => hasOtherThan(outcomes)) ||
      hasOtherThan(beside.noisyOutcomes, [HUNG_UP, ...trick.refusals]);
  }
  const summary = formatComparison(tricks.flatMap(({ alone, beside }) => [alone, beside]));
  return { figures: { tricks }, summary, hasFailures };
}

async function startConditions(rig: Rig, trick: Trick, nice: number): Promise<Condition[]> {
  const neighbour = { key: randomKey(), tenant: "neighbour", user: "neighbour" };
  const offenders = userKeys(USER_COUNT, 1).map((entry) => ({ ...entry, policy: "offender" }));
  const gateway = await rig.startGatewayWith({
    models: await startModels(rig, trick),
    keys: [neighbour, ...offenders],
    policies: { offender: trick.policy ?? {} },
  });
  const client = rig.own(new Client(gateway.url, FINITE_ENGINE.replyTokens));
  const question = { ...trick.stage.question, key: neighbour.key, isStreamed: true };
  const askAsNeighbour = () => client.ask(question);
  const keys = offenders.map(({ key }) => key);
  const offender = rig.own(
    await startOffender({ url: gateway.url, keys, volleys: trick.volleys(), nice }),
  );
  return [
    { name: "alone", askAsNeighbour, disturb: async () => ({}) },
    {
      name: `beside ${trick.name}`,
      askAsNeighbour,
      // Work left over would slow the neighbour's next turn alone, and so flatter the ratio.
      disturb: (seconds) => offender.takeTurn(seconds).finally(() => settle(gateway)),
    },
  ];
}

async function startModels(rig: Rig, { stage, ownMock, ownEntry }: Trick): Promise<object> {
  const mock = stage.mock && (await rig.startMock(stage.mock));
  const own = ownMock && (await rig.startMock(ownMock));
  return {
    [MODEL]: { ...(mock && { engine: "vllm", urls: [mock.url] }), ...stage.entry },
    ...(own && { [OWN_MODEL]: { engine: "vllm", urls: [own.url], ...ownEntry } }),
  };
}
