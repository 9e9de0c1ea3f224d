import { formatBytes, formatNumber } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { freshText } from "../../proto/support/filler-text.ts";
import type { GatewayProcess } from "../gateway-process.ts";
import { inParallel } from "../in-parallel.ts";
import { usageOf } from "../overhead/process-usage.ts";
import { addOutcome, describeOutcomes, OK, type Outcomes } from "../overhead/reply-check.ts";
import type { Rig } from "../overhead/rig.ts";
import { formatSpread, ratioOf, spreadOf } from "../overhead/spread.ts";
import { chatBody, PUBLIC_PROMPT, userKeys } from "../overhead/workload.ts";
import { Client, hasOtherThan, type Question } from "./client.ts";
import type { Finding, ScenarioFlags } from "./scenario.ts";
import { rotation } from "./traffic.ts";

const REPLY_TOKENS = 8;
const CONNECTIONS = 16;
const TENANT_COUNT = 40;

/** A config, and one question for each of the things that it has many of. */
interface Population {
  readonly config: object;
  readonly questions: readonly Question[];
}

export interface Arm {
  readonly count: number;
  readonly pid: number;
  readonly outcomes: Outcomes;
  readonly cpuUsByRound: number[];
  /** Sends the population's next questions, and gives the CPU time for each good reply. */
  run(requestCount: number): Promise<number>;
}

/** Every domain is a user with a key of its own, so whatever is kept for a caller grows too. */
export function domains(rig: Rig, flags: ScenarioFlags): Promise<Finding> {
  const body = chatBody({ sizeKb: 1, isStreamed: false });
  const populationOf = (count: number): Population => {
    const keys = userKeys(count, TENANT_COUNT);
    return {
      config: { keys },
      questions: keys.map(({ key }) => ({ key, body, isStreamed: false })),
    };
  };
  const few = populationOf(Math.round(flags.domains / 10));
  return compare(rig, "Domains", [few, populationOf(flags.domains)], flags);
}

/** The prompts differ only in their last words, which is the hard case for matching. */
export function prompts(rig: Rig, flags: ScenarioFlags): Promise<Finding> {
  const keys = userKeys(TENANT_COUNT, TENANT_COUNT);
  const nextUser = rotation(keys);
  const populationOf = (count: number): Population => {
    const texts = Array.from({ length: count }, () => `${PUBLIC_PROMPT}${freshText(16)}`);
    const publicPrompts = Object.fromEntries(texts.map((text, index) => [`p${index}`, { text }]));
    const questions = texts.map((systemText) => ({
      key: nextUser().key,
      body: chatBody({ sizeKb: 1, isStreamed: false, systemText }),
      isStreamed: false,
    }));
    return { config: { keys, publicPrompts }, questions };
  };
  const few = populationOf(Math.round(flags.prompts / 100));
  return compare(rig, "Public prompts", [few, populationOf(flags.prompts)], flags);
}

async function compare(
  rig: Rig,
  title: string,
  populations: readonly [Population, Population],
  flags: ScenarioFlags,
): Promise<Finding> {
  const mock = await rig.startMock({ replyTokens: REPLY_TOKENS });
  const startArm = async ({ config, questions }: Population): Promise<Arm> =>
    armOf(rig, await rig.startGateway(mock, config), questions);
  return compareArms(
    title,
    [await startArm(populations[0]), await startArm(populations[1])],
    flags,
  );
}

export async function compareArms(
  title: string,
  arms: readonly [Arm, Arm],
  { requests, rounds }: ScenarioFlags,
): Promise<Finding> {
  const [few, many] = arms;

  // Everything is used before the first round, and both gateways are equally warm.
  for (const arm of arms) await arm.run(Math.max(requests, many.count));
  for (let round = 0; round < rounds; round++) {
    for (const arm of round % 2 === 0 ? arms : arms.toReversed()) {
      arm.cpuUsByRound.push(await arm.run(requests));
    }
  }

  const sizes = arms.map(({ count, pid, outcomes, cpuUsByRound }) => ({
    count,
    cpuUsPerRequest: spreadOf(cpuUsByRound),
    residentBytes: usageOf(pid).residentBytes,
    outcomes,
  }));
  const cpuRatio = ratioOf(many.cpuUsByRound, few.cpuUsByRound);
  const table = formatTable([
    [title, "CPU µs per request", "Memory", "Outcomes"],
    ...sizes.map(({ count, cpuUsPerRequest, residentBytes, outcomes }) => [
      formatNumber(count),
      formatSpread(cpuUsPerRequest),
      formatBytes(residentBytes),
      describeOutcomes(outcomes),
    ]),
  ]);
  return {
    figures: { sizes, cpuRatio },
    summary: `${table}\nCPU per request, the larger over the smaller: ${formatSpread(cpuRatio)}`,
    hasFailures: arms.some(({ outcomes }) => hasOtherThan(outcomes)),
  };
}

export function armOf(
  rig: Rig,
  { url, pid }: GatewayProcess,
  questions: readonly Question[],
  readCpuUs = (): number => usageOf(pid).cpuUs,
): Arm {
  const client = rig.own(new Client(url, REPLY_TOKENS));
  const nextQuestion = rotation(questions);
  const outcomes: Outcomes = {};

  const run = async (requestCount: number): Promise<number> => {
    const batch = Array.from({ length: requestCount }, nextQuestion);
    const okBefore = outcomes[OK] ?? 0;
    const cpuBeforeUs = readCpuUs();
    await inParallel(batch, CONNECTIONS, async (question) => {
      addOutcome(outcomes, (await client.ask(question)).outcome);
    });
    return (readCpuUs() - cpuBeforeUs) / ((outcomes[OK] ?? 0) - okBefore);
  };
  return { count: questions.length, pid, outcomes, cpuUsByRound: [], run };
}
