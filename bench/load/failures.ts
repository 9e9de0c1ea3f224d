import { setTimeout as sleep } from "node:timers/promises";
import { formatNumber } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import type { GatewayProcess } from "../gateway-process.ts";
import type { ChildServer } from "../overhead/child-server.ts";
import { MODEL, type MockSettings } from "../overhead/mock/settings.ts";
import { describeOutcomes, OK } from "../overhead/reply-check.ts";
import type { Rig } from "../overhead/rig.ts";
import { chatBody, userKeys } from "../overhead/workload.ts";
import { type Answer, Client } from "./client.ts";
import type { Finding, ScenarioFlags } from "./scenario.ts";
import { openLoop, outcomesOf, rotation, type Visit } from "./traffic.ts";

/** Replies last long enough that every fault finds some before their first token, and some after. */
const ENGINE: MockSettings = {
  replyTokens: 8,
  pace: { maxRunning: 256, firstTokenMs: 200, tokenIntervalMs: 50 },
};
const REPLICA_COUNT = 4;
const USER_COUNT = 64;
const REQUESTS_PER_SECOND = 40;
/** Each poll is two scrapes, which must not become the load. */
const POLL_MS = 500;
const MAX_WAIT_MS = 60_000;
/** Of each phase, before its fault. */
const LEAD_MS = 1000;

const SIGNALS = { killed: "SIGKILL", hung: "SIGUSR2", frozen: "SIGSTOP" } as const;
const FAULTS = ["killed", "hung", "frozen"] as const;

interface Stage {
  readonly rig: Rig;
  readonly gateway: GatewayProcess;
  readonly client: Client;
  readonly keys: readonly { readonly key: string }[];
  readonly seconds: number;
}

interface Row {
  readonly fault: string;
  readonly leftOutSeconds: number;
  readonly backSeconds: number;
  readonly longestSeconds: number;
  readonly okCount: number;
  /** Streams that had had output, which nothing can save. */
  readonly cutCount: number;
  readonly failures: Record<string, number>;
}

/** Under load, one replica after another is killed, hung or frozen, and is then replaced. */
export async function failures(rig: Rig, { seconds }: ScenarioFlags): Promise<Finding> {
  const mocks = await Promise.all(
    Array.from({ length: REPLICA_COUNT }, () => rig.startMock(ENGINE)),
  );
  const models = { [MODEL]: { engine: "vllm", urls: mocks.map(({ url }) => url) } };
  const keys = userKeys(USER_COUNT, USER_COUNT);
  const gateway = await rig.startGatewayWith({ models, keys });
  const client = rig.own(new Client(gateway.url, ENGINE.replyTokens));

  const nextFault = rotation(FAULTS);
  const rows: Row[] = [];
  // Every replica has its turn, so that the last one's requests can go only to replacements.
  for (const mock of mocks)
    rows.push(await phase({ rig, gateway, client, keys, seconds }, mock, nextFault()));

  const table = formatTable([
    ["Fault", "Left out, s", "Back, s", "Longest, s", "Served", "Streams cut", "Failed"],
    ...rows.map((row) => [
      row.fault,
      ...[row.leftOutSeconds, row.backSeconds, row.longestSeconds].map((each) =>
        formatNumber(each),
      ),
      String(row.okCount),
      String(row.cutCount),
      describeOutcomes(row.failures) || "0",
    ]),
  ]);
  const hasFailures = rows.some(
    (row) =>
      Object.keys(row.failures).length > 0 || Number.isNaN(row.leftOutSeconds + row.backSeconds),
  );
  return { figures: { phases: rows }, summary: table, hasFailures };
}

async function phase(stage: Stage, mock: ChildServer, fault: keyof typeof SIGNALS): Promise<Row> {
  const ending = new AbortController();
  const traffic = Promise.all([
    visitsOf(stage, true, ending.signal),
    visitsOf(stage, false, ending.signal),
  ]);
  const times = await breakAndReplace(stage, mock, fault).finally(() => ending.abort());

  const [streams, wholes] = await traffic;
  const served = [...streams, ...wholes].filter(({ outcome }) => outcome === OK);
  const broken = streams.filter(({ outcome }) => outcome !== OK);
  const unstarted = broken.filter(({ firstTokenAtMs }) => Number.isNaN(firstTokenAtMs));
  const longestMs = served.reduce((most, each) => Math.max(most, each.endedAtMs - each.dueAtMs), 0);
  return {
    fault,
    ...times,
    longestSeconds: longestMs / 1000,
    okCount: served.length,
    cutCount: broken.length - unstarted.length,
    failures: outcomesOf([...unstarted, ...wholes.filter(({ outcome }) => outcome !== OK)]),
  };
}

async function breakAndReplace(
  stage: Stage,
  mock: ChildServer,
  fault: keyof typeof SIGNALS,
): Promise<Pick<Row, "leftOutSeconds" | "backSeconds">> {
  const { rig, gateway, seconds } = stage;
  const label = `replica="${mock.url}"`;
  const isInService = async (): Promise<boolean> =>
    (await gateway.metric("replica_ready", label)) >
    (await gateway.metric("replica_left_out", label));

  await sleep(LEAD_MS);
  const outage = sleep(1000 * seconds);
  process.kill(mock.pid, SIGNALS[fault]);
  const leftOutSeconds = await secondsUntil(async () => !(await isInService()));
  await outage;
  await mock.stop();
  await rig.startMock({ ...ENGINE, port: Number(new URL(mock.url).port) });
  return { leftOutSeconds, backSeconds: await secondsUntil(isInService) };
}

async function visitsOf(stage: Stage, isStreamed: boolean, ending: AbortSignal): Promise<Visit[]> {
  const body = chatBody({ sizeKb: 1, isStreamed });
  const nextUser = rotation(stage.keys);
  const ask = (): Promise<Answer> => stage.client.ask({ key: nextUser().key, body, isStreamed });
  const seconds: Promise<Visit[]>[] = [];
  for (let startMs = performance.now(); !ending.aborted; startMs += 1000) {
    seconds.push(openLoop(REQUESTS_PER_SECOND / 2, 1, ask, startMs));
    await sleep(Math.max(0, startMs + 1000 - performance.now()));
  }
  return (await Promise.all(seconds)).flat();
}

/** NaN if it never comes. */
async function secondsUntil(holds: () => Promise<boolean>): Promise<number> {
  const startMs = performance.now();
  while (!(await holds())) {
    if (performance.now() - startMs > MAX_WAIT_MS) return Number.NaN;
    await sleep(POLL_MS);
  }
  return (performance.now() - startMs) / 1000;
}
