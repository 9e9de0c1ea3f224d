import { randomInt } from "node:crypto";
import { randomKey } from "../gateway-process.ts";
import { MODEL } from "../overhead/mock/settings.ts";
import type { Rig } from "../overhead/rig.ts";
import { Client, hasOtherThan } from "./client.ts";
import { type Ask, type Condition, compare, formatComparison } from "./comparison.ts";
import type { Finding, ScenarioFlags } from "./scenario.ts";
import { closedLoop } from "./traffic.ts";

const INTERACTIVE_PER_SECOND = 5;
const FLOOD_CONCURRENCY = 32;
const PROMPT_WORDS = 128;
const REPLY_TOKENS = 8;
const WORDS = "red green blue cat dog bird sun moon tree road book door fish milk rain snow".split(
  " ",
);
/** The flood is four times what it runs at once. */
const MOCK_PACE = { maxRunning: 8, firstTokenMs: 30, tokenIntervalMs: 10 };

/** Interactive callers' time to first token: alone, beside batch work, and beside the same unmarked. */
export async function priority(rig: Rig, flags: ScenarioFlags): Promise<Finding> {
  const { rounds, seconds } = flags;
  const schedule = { rounds, seconds, perSecond: INTERACTIVE_PER_SECOND };
  const conditions = await compare(await startConditions(rig, flags), schedule);
  const hasFailures = conditions.some(
    ({ outcomes, noisyOutcomes }) => hasOtherThan(outcomes) || hasOtherThan(noisyOutcomes),
  );
  return { figures: { conditions }, summary: formatComparison(conditions), hasFailures };
}

async function startConditions(rig: Rig, flags: ScenarioFlags): Promise<Condition[]> {
  const person = { key: randomKey(), tenant: "people", user: "person" };
  const batch = { key: randomKey(), tenant: "jobs", user: "batch", policy: "nightly" };
  const unmarked = { key: randomKey(), tenant: "jobs", user: "unmarked" };
  const gateway = await rig.startGatewayWith({
    models: { [MODEL]: { engine: "vllm", ...(await engineOf(rig, flags)) } },
    publicPrompts: {},
    keys: [person, batch, unmarked],
    policies: { nightly: { priority: "batch" } },
  });
  const client = rig.own(new Client(gateway.url, REPLY_TOKENS));
  const askAs =
    ({ key }: { key: string }): Ask =>
    () =>
      client.ask({ key, body: freshBody(), isStreamed: true, expected: {} });
  const beside = (name: string, flooder: { key: string }): Condition => ({
    name,
    askAsNeighbour: askAs(person),
    disturb: (seconds) => closedLoop(FLOOD_CONCURRENCY, seconds, askAs(flooder)),
  });

  return [
    { name: "alone", askAsNeighbour: askAs(person), disturb: async () => ({}) },
    beside("beside a batch flood", batch),
    beside("control: the same flood with no priority", unmarked),
  ];
}

async function engineOf(rig: Rig, { vllm, upstreamModel }: ScenarioFlags): Promise<object> {
  if (vllm !== undefined) return { urls: [vllm], upstreamModel };
  const mock = await rig.startMock({ pace: MOCK_PACE, replyTokens: REPLY_TOKENS });
  return { urls: [mock.url] };
}

/** No two prompts are alike, so each has to be computed. */
function freshBody(): string {
  const words = Array.from({ length: PROMPT_WORDS }, () => WORDS[randomInt(WORDS.length)]);
  const messages = [{ role: "user", content: words.join(" ") }];
  const sampling = { temperature: 0, max_tokens: REPLY_TOKENS };
  return JSON.stringify({ model: MODEL, messages, stream: true, ...sampling });
}
