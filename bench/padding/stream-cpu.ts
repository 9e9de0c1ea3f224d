import { setTimeout as sleep } from "node:timers/promises";
import { formatTable } from "../../proto/report/table.ts";
import { randomKey } from "../gateway-process.ts";
import { type Answer, Client, hasOtherThan } from "../load/client.ts";
import { outcomesOf } from "../load/traffic.ts";
import { usageOf } from "../overhead/process-usage.ts";
import { describeOutcomes } from "../overhead/reply-check.ts";
import { Rig } from "../overhead/rig.ts";
import { formatSpread, ratioOf, type Spread, spreadOf } from "../overhead/spread.ts";
import { chatBody } from "../overhead/workload.ts";

export interface StreamCpuFlags {
  readonly streams: number;
  readonly streamTokens: number;
  readonly rounds: number;
}

const FIRST_TOKEN_MS = 50;
const TOKEN_INTERVAL_MS = 33;
const DEADLINE_MS = 250;
/** Streams that opened together would share their wake-ups, which real ones do not. */
const OPENING_MS = 1000;

const POLICIES = {
  unpadded: {},
  padded: { padding: { ttftMs: DEADLINE_MS } },
  paced: { padding: { ttftMs: DEADLINE_MS, tokenIntervalMs: 40 } },
};
type Policy = keyof typeof POLICIES;
const POLICY_NAMES = Object.keys(POLICIES) as Policy[];

interface Round {
  readonly policy: Policy;
  readonly cpuMs: number;
  readonly seconds: number;
}

export interface StreamCpu {
  readonly streamCount: number;
  readonly streamTokens: number;
  readonly engineTokenIntervalMs: number;
  readonly rows: readonly {
    readonly policy: Policy;
    readonly cpuMs: Spread | null;
    readonly seconds: Spread | null;
    /** To the CPU time of the unpadded streams in the same round. */
    readonly cpuRatio: Spread | null;
  }[];
}

/** One gateway's CPU time for the same streams from a mock engine, under each policy in turn. */
export async function measureStreamCpu(flags: StreamCpuFlags): Promise<StreamCpu> {
  const rounds = await Rig.run((rig) => runRounds(rig, flags));
  const figuresOf = (policy: Policy, figure: "cpuMs" | "seconds"): number[] =>
    rounds.filter((round) => round.policy === policy).map((round) => round[figure]);
  return {
    streamCount: flags.streams,
    streamTokens: flags.streamTokens,
    engineTokenIntervalMs: TOKEN_INTERVAL_MS,
    rows: POLICY_NAMES.map((policy) => ({
      policy,
      cpuMs: spreadOf(figuresOf(policy, "cpuMs")),
      seconds: spreadOf(figuresOf(policy, "seconds")),
      cpuRatio: ratioOf(figuresOf(policy, "cpuMs"), figuresOf("unpadded", "cpuMs")),
    })),
  };
}

async function runRounds(rig: Rig, flags: StreamCpuFlags): Promise<Round[]> {
  const pace = {
    maxRunning: flags.streams,
    firstTokenMs: FIRST_TOKEN_MS,
    tokenIntervalMs: TOKEN_INTERVAL_MS,
  };
  const keys = POLICY_NAMES.map((policy) => ({
    key: randomKey(),
    tenant: "bench",
    user: policy,
    policy,
  }));
  const mock = await rig.startMock({ replyTokens: flags.streamTokens, pace });
  const limits = { maxRequestsPerParty: flags.streams };
  const gateway = await rig.startGateway(
    mock,
    { policies: POLICIES, keys, limits },
    { maxRunningRequests: flags.streams },
  );
  const client = rig.own(new Client(gateway.url, flags.streamTokens));
  const body = chatBody({ sizeKb: 1, isStreamed: true });

  const rounds: Round[] = [];
  for (let round = 0; round <= flags.rounds; round++) {
    const isWarmUp = round === 0;
    for (const { key, policy } of keys) {
      console.error(
        `${flags.streams} streams, ${policy}, ${isWarmUp ? "warm-up" : `round ${round}`}`,
      );
      const startedMs = performance.now();
      const cpuBeforeUs = usageOf(gateway.pid).cpuUs;
      await runStreams(flags.streams, () => client.ask({ key, body, isStreamed: true }));
      const cpuMs = (usageOf(gateway.pid).cpuUs - cpuBeforeUs) / 1000;
      const seconds = (performance.now() - startedMs) / 1000;
      if (!isWarmUp) rounds.push({ policy, cpuMs, seconds });
    }
  }
  return rounds;
}

/** Throws unless every reply is whole, since one that failed would have cost less. */
async function runStreams(count: number, ask: () => Promise<Answer>): Promise<void> {
  const answers = Array.from({ length: count }, (_, index) =>
    sleep((OPENING_MS * index) / count).then(ask),
  );
  const outcomes = outcomesOf(await Promise.all(answers));
  if (hasOtherThan(outcomes)) throw new Error(`some streams failed: ${describeOutcomes(outcomes)}`);
}

export function streamCpuSummary({ streamCount, rows }: StreamCpu): string {
  return formatTable([
    [`${streamCount} streams`, "Gateway's CPU ms", "Times unpadded", "Seconds"],
    ...rows.map(({ policy, cpuMs, cpuRatio, seconds }) => [
      policy,
      formatSpread(cpuMs),
      policy === "unpadded" ? "" : formatSpread(cpuRatio),
      formatSpread(seconds),
    ]),
  ]);
}
