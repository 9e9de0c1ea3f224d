import { randomInt, randomUUID } from "node:crypto";
import { formatBytes, formatNumber } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { describeOutcomes } from "../overhead/reply-check.ts";
import type { Rig } from "../overhead/rig.ts";
import { chatBody, userKeys } from "../overhead/workload.ts";
import { median } from "../stats/quantile.ts";
import { Client, HUNG_UP, hasOtherThan, type Question } from "./client.ts";
import { MemoryWatch } from "./memory-watch.ts";
import type { Finding, ScenarioFlags } from "./scenario.ts";
import { closedLoop, rotation } from "./traffic.ts";

const REPLY_TOKENS = 8;
const CONNECTIONS = 32;
const USER_COUNT = 1000;
const TENANT_COUNT = 40;
const SAMPLE_COUNT = 120;
/** The heap grows to its working size in this part of the run, which the slope leaves out. */
const WARM_UP_SHARE = 0.25;
const UNKNOWN_KEY = "401 invalid_api_key";

interface Point {
  readonly minutes: number;
  readonly residentBytes: number;
}

/** Whether the gateway's memory stays level under mixed traffic that does not always end well. */
export async function soak(rig: Rig, { minutes }: ScenarioFlags): Promise<Finding> {
  const keys = userKeys(USER_COUNT, TENANT_COUNT);
  const pace = { maxRunning: 2 * CONNECTIONS, firstTokenMs: 5, tokenIntervalMs: 1 };
  const mock = await rig.startMock({ replyTokens: REPLY_TOKENS, pace });
  const gateway = await rig.startGateway(mock, { keys });
  const client = rig.own(new Client(gateway.url, REPLY_TOKENS));
  const nextUser = rotation(keys);
  const nextBody = bodyMix();

  const startMs = performance.now();
  const memory = rig.own(new MemoryWatch(gateway.pid, (60_000 * minutes) / SAMPLE_COUNT));
  const outcomes = await closedLoop(CONNECTIONS, 60 * minutes, () =>
    client.ask({ key: nextUser().key, ...nextBody(), ...habit() }),
  );

  const samples = memory.samples.map(({ atMs, residentBytes }) => ({
    minutes: (atMs - startMs) / 60_000,
    residentBytes,
  }));
  const warm = samples.filter((sample) => sample.minutes >= WARM_UP_SHARE * minutes);
  const third = Math.ceil(warm.length / 3);
  const earlyBytes = median(warm.slice(0, third).map(({ residentBytes }) => residentBytes));
  const lateBytes = median(warm.slice(-third).map(({ residentBytes }) => residentBytes));
  const slopeBytesPerMinute = slopeOf(warm);
  const peakBytes = memory.peakBytes();

  const table = formatTable([
    ["Soak, minutes", formatNumber(minutes)],
    ["Memory after the warm-up", formatBytes(earlyBytes)],
    ["Memory at the end", formatBytes(lateBytes)],
    ["Memory at its peak", formatBytes(peakBytes)],
    ["Slope, MiB a minute", formatNumber(slopeBytesPerMinute / 1024 ** 2)],
  ]);
  return {
    figures: { earlyBytes, lateBytes, peakBytes, slopeBytesPerMinute, outcomes, samples },
    summary: `${table}\n${describeOutcomes(outcomes)}`,
    hasFailures: hasOtherThan(outcomes, [HUNG_UP, UNKNOWN_KEY]),
  };
}

function bodyMix(): () => Pick<Question, "body" | "isStreamed"> {
  const bodiesOf = (sizeKb: number): (() => Pick<Question, "body" | "isStreamed">) =>
    rotation(
      [true, false].map((isStreamed) => ({ isStreamed, body: chatBody({ sizeKb, isStreamed }) })),
    );
  const [small, medium, large] = [bodiesOf(1), bodiesOf(32), bodiesOf(400)];
  return () => {
    const percentile = randomInt(100);
    if (percentile < 80) return small();
    return percentile < 99 ? medium() : large();
  };
}

/** One request in twenty has each of these, since leaks hide on the paths less taken. */
function habit(): Partial<Question> {
  switch (randomInt(20)) {
    case 0: {
      const hangUp = new AbortController();
      return { signal: hangUp.signal, onFirstToken: () => hangUp.abort() };
    }
    case 1:
      return { signal: AbortSignal.timeout(randomInt(1, 10)) };
    case 2:
      return { session: randomUUID() };
    case 3:
      return { key: randomUUID() };
    default:
      return {};
  }
}

/** By least squares. */
function slopeOf(points: readonly Point[]): number {
  const meanMinutes = points.reduce((sum, { minutes }) => sum + minutes, 0) / points.length;
  let covariance = 0;
  let variance = 0;
  for (const { minutes, residentBytes } of points) {
    covariance += (minutes - meanMinutes) * residentBytes;
    variance += (minutes - meanMinutes) ** 2;
  }
  return covariance / variance;
}
