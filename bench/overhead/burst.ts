import autocannon from "autocannon";
import { median } from "../stats/quantile.ts";
import { usageOf } from "./process-usage.ts";
import { addOutcome, type Expectation, OK, type Outcomes, outcomeOf } from "./reply-check.ts";
import { CHAT_PATH } from "./workload.ts";

/** autocannon notices that it has finished only when it samples. */
const SAMPLE_INTERVAL_MS = 25;

export interface Target {
  readonly name: string;
  readonly url: string;
  readonly pid?: number;
  /** Each connection sends these in turn. */
  readonly headerSets: readonly Readonly<Record<string, string>>[];
  readonly publicUse?: Expectation["publicUse"];
}

export interface Exchange {
  readonly body: string;
  readonly isStreamed: boolean;
  readonly replyText: string;
}

export interface Extent {
  readonly connections: number;
  readonly maxSeconds: number;
  /** Ending on a count leaves no request half served, whose CPU would be charged to the others. */
  readonly requestCount?: number;
}

export interface Burst {
  readonly okCount: number;
  /** The size of those replies' bodies. */
  readonly okBytes: number;
  readonly failures: Outcomes;
  readonly seconds: number;
  readonly medianMs: number;
  readonly cpuUs?: number;
  readonly residentBytes?: number;
}

/** Sends one request after another on each connection, and checks every reply. */
export async function fire(target: Target, exchange: Exchange, extent: Extent): Promise<Burst> {
  const expected = {
    text: exchange.replyText,
    isStreamed: exchange.isStreamed,
    publicUse: target.publicUse,
  };
  const failures: Outcomes = {};
  const latenciesMs: number[] = [];
  let outcome = OK;
  let okBytes = 0;
  let lastReplyMs: number | undefined;

  const requests = target.headerSets.map(
    (headers): autocannon.Request => ({
      method: "POST",
      path: `${new URL(target.url).pathname.replace(/\/$/, "")}${CHAT_PATH}`,
      headers: { "content-type": "application/json", ...headers },
      body: exchange.body,
      onResponse: (status, body, _context, replyHeaders) => {
        const publicUse = replyHeaders?.["kvfence-public"];
        outcome = outcomeOf({ status, body, publicUse }, expected);
        if (outcome === OK) okBytes += Buffer.byteLength(body);
      },
    }),
  );
  const options = {
    url: target.url,
    requests,
    connections: extent.connections,
    amount: extent.requestCount,
    duration: extent.maxSeconds,
    sampleInt: SAMPLE_INTERVAL_MS,
  };

  const before = target.pid === undefined ? undefined : usageOf(target.pid);
  const finished = new Promise<autocannon.Result>((resolve, reject) => {
    const run = autocannon(options, (error, result) => (error ? reject(error) : resolve(result)));
    // It ignores `duration` when it has an `amount`.
    const deadline = setTimeout(() => run.stop(), 1000 * extent.maxSeconds);
    run.on("done", () => clearTimeout(deadline));
    // This follows the same reply's `onResponse` at once.
    run.on("response", (_client, _status, _bytes, elapsedMs) => {
      lastReplyMs = performance.now();
      if (outcome === OK) latenciesMs.push(elapsedMs);
      else addOutcome(failures, outcome);
    });
  });
  // Only now, since autocannon has just spent time building its requests.
  const startedMs = performance.now();
  const { errors } = await finished;
  const after = target.pid === undefined ? undefined : usageOf(target.pid);

  if (errors > 0) addOutcome(failures, "connection error or timeout", errors);
  return {
    okCount: latenciesMs.length,
    okBytes,
    failures,
    seconds: ((lastReplyMs ?? performance.now()) - startedMs) / 1000,
    medianMs: median(latenciesMs),
    cpuUs: before && after && after.cpuUs - before.cpuUs,
    residentBytes: after?.residentBytes,
  };
}
