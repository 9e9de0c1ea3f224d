import { setMaxListeners } from "node:events";
import { rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { request } from "undici";
import { formatNumber } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { withScratchFolder } from "../../proto/support/scratch-folder.ts";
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
const MAX_REST_MS = 1500;
/** A short file needs less time between changes. */
const REST_MS_PER_KEY = 1;
const CHURN_INTERVAL_MS = 200;
const WRONG_LINE = `- { sha256: ${"0".repeat(64)}, tenant: "oops }\n`;

type Key = ReturnType<typeof userKeys>[number];

/**
 * While streams run, replaces a tenth of the keys in the keys file, again and again. Then revokes a key
 * in a file that never rests, and another by SIGHUP beside a line that is wrong.
 */
export function keys(rig: Rig, flags: ScenarioFlags): Promise<Finding> {
  return withScratchFolder("keys", (folder) =>
    swapUnderLoad(rig, flags, join(folder, "keys.yaml")),
  );
}

async function swapUnderLoad(rig: Rig, flags: ScenarioFlags, keysFile: string): Promise<Finding> {
  const first = userKeys(flags.keys, TENANT_COUNT);
  const restMs = Math.min(MAX_REST_MS, REST_MS_PER_KEY * flags.keys);
  const changedCount = Math.ceil(CHANGED_SHARE * flags.keys);
  const renewed = (key: Key, index: number): Key =>
    index < changedCount ? { ...key, key: randomKey() } : key;
  // Written beforehand, since this process also times the gateway's pauses.
  const editions = Array.from({ length: flags.rounds }, () => editionOf(first.map(renewed)));
  const [lessOne, lessTwo] = [editionOf(first.slice(0, -1)), editionOf(first.slice(0, -2))];
  const [nextToLastKey = "", lastKey = ""] = first.slice(-2).map(({ key }) => key);
  await writeFile(keysFile, editionOf(first).text);

  const pace = { maxRunning: STREAM_COUNT, firstTokenMs: 0, tokenIntervalMs: TOKEN_INTERVAL_MS };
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
  // The gateway's own first reading of the file, on its thread, ends meanwhile.
  await sleep(2 * restMs);
  const idlePauseMs = await longestPauseMs(gateway.url, AbortSignal.timeout(restMs));

  const pauses = longestPauseMs(gateway.url, hangUp.signal);
  let slowestChangeMs = 0;
  for (const { text, newKey } of editions) {
    await replace(keysFile, [text]);
    slowestChangeMs = Math.max(slowestChangeMs, await timeUntil(200, gateway.url, newKey));
    await sleep(restMs);
  }

  const churnEnd = new AbortController();
  let churned = editions.at(-1)?.text ?? lessOne.text;
  const churning = churn(keysFile, () => churned, churnEnd.signal);
  await sleep(restMs);
  churned = lessOne.text;
  const churnedRevocationMs = await timeUntil(401, gateway.url, lastKey).finally(() =>
    churnEnd.abort(),
  );
  await churning;
  await sleep(restMs);

  await replace(keysFile, [lessTwo.text, WRONG_LINE]);
  process.kill(gateway.pid, "SIGHUP");
  const wrongLineRevocationMs = await timeUntil(401, gateway.url, nextToLastKey);
  await sleep(restMs);
  hangUp.abort();

  const { [HUNG_UP]: lastedCount = 0 } = outcomesOf(await Promise.all(streams));
  const figures = {
    changedCount,
    slowestChangeMs,
    churnedRevocationMs,
    wrongLineRevocationMs,
    idlePauseMs,
    longestPauseMs: await pauses,
    cutStreams: streams.length - lastedCount,
  };
  const summary = formatTable([
    ["Keys changed each time", `${formatNumber(changedCount)} of ${formatNumber(flags.keys)}`],
    ["Slowest change", `${formatNumber(slowestChangeMs)} ms`],
    ["Revocation, file changing every 200 ms", `${formatNumber(churnedRevocationMs)} ms`],
    ["Revocation, SIGHUP and a wrong line", `${formatNumber(wrongLineRevocationMs)} ms`],
    ["Longest wait for /healthz", `${formatNumber(figures.longestPauseMs)} ms`],
    ["The same, before any change", `${formatNumber(idlePauseMs)} ms`],
    ["Streams cut", `${figures.cutStreams} of ${streams.length}`],
  ]);
  return { figures, summary, hasFailures: figures.cutStreams > 0 };
}

function editionOf(entries: readonly Key[]): { text: Buffer; newKey: string } {
  const lines = entries.map(
    ({ key, tenant, user }) =>
      `- { name: ${user}, sha256: "${sha256Hex(key)}", tenant: ${tenant}, user: ${user} }\n`,
  );
  return { text: Buffer.from(lines.join("")), newKey: entries[0]?.key ?? "" };
}

async function replace(path: string, parts: readonly (Buffer | string)[]): Promise<void> {
  await writeFile(`${path}.draft`, parts);
  await rename(`${path}.draft`, path);
}

/** Writes the file again and again, each time with one more key. */
async function churn(path: string, textOf: () => Buffer, signal: AbortSignal): Promise<void> {
  let added = "";
  while (!signal.aborted) {
    added += `- { key: "${randomKey()}", tenant: newcomers }\n`;
    await Promise.all([replace(path, [textOf(), added]), sleep(CHURN_INTERVAL_MS)]);
  }
}

async function statusOf(url: string, headers?: Record<string, string>): Promise<number> {
  const { statusCode, body } = await request(url, { headers });
  await body.dump();
  return statusCode;
}

async function timeUntil(status: number, url: string, key: string): Promise<number> {
  const startedMs = performance.now();
  while ((await statusOf(`${url}/v1/models`, { authorization: `Bearer ${key}` })) !== status) {
    if (performance.now() - startedMs > CHANGE_DEADLINE_MS)
      throw new Error("the changed keys were not taken up");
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
