import { setMaxListeners } from "node:events";
import { mkdtemp, rename, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { request } from "undici";
import { formatNumber } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { randomKey } from "../gateway-process.ts";
import type { Rig } from "../overhead/rig.ts";
import { chatBody, MAX_REPLY_TOKENS, userKeys } from "../overhead/workload.ts";
import { Client, HUNG_UP } from "./client.ts";
import type { Finding, ScenarioFlags } from "./scenario.ts";
import { outcomesOf } from "./traffic.ts";

const TENANT_COUNT = 40;
const CHANGED_SHARE = 0.1;
const STREAM_COUNT = 200;
/** At this pace a reply outlasts the run. */
const TOKEN_INTERVAL_MS = 200;
const POLL_INTERVAL_MS = 5;
const CHANGE_DEADLINE_MS = 30_000;
const REST_MS = 1500;

type Key = ReturnType<typeof userKeys>[number];

/** Replaces a tenth of the keys in the keys file, again and again, while streams run. */
export async function keys(rig: Rig, flags: ScenarioFlags): Promise<Finding> {
  const folder = await mkdtemp(join(tmpdir(), "kvfence-keys-"));
  try {
    return await swapUnderLoad(rig, flags, join(folder, "keys.yaml"));
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

async function swapUnderLoad(rig: Rig, flags: ScenarioFlags, keysFile: string): Promise<Finding> {
  const first = userKeys(flags.keys, TENANT_COUNT);
  const changedCount = Math.ceil(CHANGED_SHARE * flags.keys);
  const renewed = (key: Key, index: number): Key =>
    index < changedCount ? { ...key, key: randomKey() } : key;
  // Written beforehand, since this process also times the gateway's pauses.
  const editions = Array.from({ length: flags.rounds }, () => editionOf(first.map(renewed)));
  await writeFile(keysFile, editionOf(first).text);

  const pace = { slotCount: STREAM_COUNT, firstTokenMs: 0, tokenIntervalMs: TOKEN_INTERVAL_MS };
  const mock = await rig.startMock({ replyTokens: MAX_REPLY_TOKENS, pace });
  const gateway = await rig.startGateway(mock, { keysFile });
  const client = rig.own(new Client(gateway.url, MAX_REPLY_TOKENS));
  const hangUp = new AbortController();
  setMaxListeners(0, hangUp.signal);
  const body = chatBody({ sizeKb: 1, isStreamed: true });
  // Their keys are among those that go.
  const streams = first
    .slice(0, STREAM_COUNT)
    .map(({ key }) => client.ask({ key, body, isStreamed: true, signal: hangUp.signal }));
  await sleep(REST_MS);

  const pauses = longestPauseMs(gateway.url, hangUp.signal);
  let slowestChangeMs = 0;
  for (const { text, newKey } of editions) {
    await writeFile(`${keysFile}.draft`, text);
    await rename(`${keysFile}.draft`, keysFile);
    slowestChangeMs = Math.max(slowestChangeMs, await timeUntilAdmitted(gateway.url, newKey));
    await sleep(REST_MS);
  }
  hangUp.abort();

  const { [HUNG_UP]: lastedCount = 0 } = outcomesOf(await Promise.all(streams));
  const figures = {
    changedCount,
    slowestChangeMs,
    longestPauseMs: await pauses,
    cutStreams: streams.length - lastedCount,
  };
  const summary = formatTable([
    ["Keys changed each time", `${formatNumber(changedCount)} of ${formatNumber(flags.keys)}`],
    ["Slowest change", `${formatNumber(slowestChangeMs)} ms`],
    ["Longest wait for /healthz", `${formatNumber(figures.longestPauseMs)} ms`],
    ["Streams cut", `${figures.cutStreams} of ${streams.length}`],
  ]);
  return { figures, summary, hasFailures: figures.cutStreams > 0 };
}

function editionOf(entries: readonly Key[]): { text: string; newKey: string } {
  const lines = entries.map(
    ({ key, tenant, user }) =>
      `- { name: ${user}, sha256: "${sha256Hex(key)}", tenant: ${tenant}, user: ${user} }\n`,
  );
  return { text: lines.join(""), newKey: entries[0]?.key ?? "" };
}

async function statusOf(url: string, headers?: Record<string, string>): Promise<number> {
  const { statusCode, body } = await request(url, { headers });
  await body.dump();
  return statusCode;
}

async function timeUntilAdmitted(url: string, key: string): Promise<number> {
  const startedMs = performance.now();
  while ((await statusOf(`${url}/v1/models`, { authorization: `Bearer ${key}` })) !== 200) {
    if (performance.now() - startedMs > CHANGE_DEADLINE_MS)
      throw new Error("the new keys were not taken up");
    await sleep(POLL_INTERVAL_MS);
  }
  return performance.now() - startedMs;
}

/** No stall of the gateway's event loop is longer than this and one interval. */
async function longestPauseMs(url: string, signal: AbortSignal): Promise<number> {
  let longestMs = 0;
  while (!signal.aborted) {
    const startedMs = performance.now();
    await statusOf(`${url}/healthz`);
    longestMs = Math.max(longestMs, performance.now() - startedMs);
    await sleep(POLL_INTERVAL_MS);
  }
  return longestMs;
}
