import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { formatBytes, formatNumber } from "../../proto/report/numbers.ts";
import { formatTable } from "../../proto/report/table.ts";
import { inParallel } from "../in-parallel.ts";
import { usageOf } from "../overhead/process-usage.ts";
import { describeOutcomes } from "../overhead/reply-check.ts";
import type { Rig } from "../overhead/rig.ts";
import { chatBody, MAX_REPLY_TOKENS, userKeys } from "../overhead/workload.ts";
import { type Answer, Client, HUNG_UP } from "./client.ts";
import { MemoryWatch } from "./memory-watch.ts";
import type { Finding, ScenarioFlags } from "./scenario.ts";
import { outcomesOf } from "./traffic.ts";

const TENANT_COUNT = 40;
const OPENING_AT_ONCE = 64;
const SAMPLE_INTERVAL_MS = 100;
/** At this pace a reply outlasts the longest hold. */
const TOKEN_INTERVAL_MS = 1000;

/** The gateway's memory while many streams are open, each from its own user and getting tokens. */
export async function streams(rig: Rig, flags: ScenarioFlags): Promise<Finding> {
  const pace = { maxRunning: flags.streams, firstTokenMs: 0, tokenIntervalMs: TOKEN_INTERVAL_MS };
  const keys = userKeys(flags.streams, TENANT_COUNT);
  const mock = await rig.startMock({ replyTokens: MAX_REPLY_TOKENS, pace });
  const gateway = await rig.startGateway(mock, { keys });
  const client = rig.own(new Client(gateway.url, MAX_REPLY_TOKENS));
  const idleBytes = usageOf(gateway.pid).residentBytes;
  const memory = rig.own(new MemoryWatch(gateway.pid, SAMPLE_INTERVAL_MS));

  const hangUp = new AbortController();
  setMaxListeners(0, hangUp.signal);
  const body = chatBody({ sizeKb: 1, isStreamed: true });
  const answers: Promise<Answer>[] = [];
  const open = ({ key }: { key: string }): Promise<unknown> =>
    new Promise<unknown>((resolve) => {
      const onFirstToken = (): void => resolve(undefined);
      const answer = client.ask({
        key,
        body,
        isStreamed: true,
        signal: hangUp.signal,
        onFirstToken,
      });
      answers.push(answer);
      void answer.then(resolve);
    });
  await inParallel(keys, OPENING_AT_ONCE, open);
  await sleep(1000 * flags.seconds);
  hangUp.abort();

  // Only a stream that lasted until now was ended by our hanging up.
  const { [HUNG_UP]: openCount = 0, ...failures } = outcomesOf(await Promise.all(answers));
  const peakBytes = memory.peakBytes();
  const bytesPerStream = (peakBytes - idleBytes) / flags.streams;
  const hasFailures = openCount < flags.streams;
  const summary = formatTable([
    ["Open streams", formatNumber(openCount)],
    ["Memory before", formatBytes(idleBytes)],
    ["Memory at its peak", formatBytes(peakBytes)],
    ["For each stream", formatBytes(bytesPerStream)],
    ...(hasFailures ? [["Failed", describeOutcomes(failures)]] : []),
  ]);
  return {
    figures: { openCount, idleBytes, peakBytes, bytesPerStream, failures },
    summary,
    hasFailures,
  };
}
