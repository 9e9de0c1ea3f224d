import autocannon from "autocannon";
import { median } from "../stats/quantile.ts";
import { type Script, Speaker } from "./conversations.ts";
import { familyUsageOf } from "./process-usage.ts";
import {
  addOutcome,
  BROKEN,
  type Expectation,
  OK,
  type Outcomes,
  outcomeOf,
  type Reply,
} from "./reply-check.ts";
import { CHAT_PATH } from "./workload.ts";

/** autocannon notices that it has finished only when it samples. */
const SAMPLE_INTERVAL_MS = 25;
const REPLY_TIMEOUT_SECONDS = 60;
/** Replies wait to be checked until the clock has stopped, unless they outgrow this. */
const MAX_UNCHECKED_BYTES = 128 * 1024 * 1024;

type Headers = Readonly<Record<string, string>>;

export interface Target {
  readonly name: string;
  readonly url: string;
  readonly pid?: number;
  /** The connections share these out. */
  readonly headerSets: readonly Headers[];
  readonly publicUse?: Expectation["publicUse"];
}

export interface Exchange {
  readonly script: Script;
  readonly isStreamed: boolean;
  readonly replyText: string;
  /** A conversation takes seconds, so a burst that stopped on time would see only its start. */
  readonly isLong?: boolean;
}

export interface Extent {
  readonly connections: number;
  readonly maxSeconds: number;
  /** For each connection. A count leaves no request half served, to be charged to the others. */
  readonly conversationCount?: number;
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

interface Received extends Reply {
  readonly elapsedMs: number;
}

/** Sends one request after another on each connection, and checks every reply. */
export async function fire(target: Target, exchange: Exchange, extent: Extent): Promise<Burst> {
  const { script, replyText: text, isStreamed } = exchange;
  const { connections, maxSeconds, conversationCount } = extent;
  const tally = new Tally({ text, isStreamed, publicUse: target.publicUse });
  const path = `${new URL(target.url).pathname.replace(/\/$/, "")}${CHAT_PATH}`;
  let connectionCount = 0;
  let replyCount = 0;
  let lastReplyMs: number | undefined;

  const setupClient = (client: autocannon.Client): void => {
    const speaker = new Speaker(script);
    const own = target.headerSets[connectionCount++ % target.headerSets.length];
    let reply: Reply;
    let isLastOnConnection = false;
    const request: autocannon.Request = {
      method: "POST",
      path,
      headers: { "content-type": "application/json", ...own },
      setupRequest: (built) => Object.assign(built, { body: speaker.nextBody() }),
      onResponse(status, body, _context, headers) {
        reply = { status, body, publicUse: headers?.["kvfence-public"] };
        isLastOnConnection = (headers?.Connection ?? headers?.connection) === "close";
      },
    };
    client.setRequests([request]);
    // This follows the same reply's `onResponse` at once.
    client.on("response", (_status, _bytes, elapsedMs) => {
      replyCount++;
      lastReplyMs = performance.now();
      tally.add({ ...reply, elapsedMs });
      if (isLastOnConnection) reconnectForNextRequest(client);
    });
  };
  const amount = conversationCount && connections * conversationCount * script.templates.length;
  const options = {
    url: target.url,
    setupClient,
    connections,
    amount,
    duration: maxSeconds,
    timeout: REPLY_TIMEOUT_SECONDS,
    sampleInt: SAMPLE_INTERVAL_MS,
  };

  const before = target.pid === undefined ? undefined : familyUsageOf(target.pid);
  const finished = new Promise<autocannon.Result>((resolve, reject) => {
    const run = autocannon(options, (error, result) => (error ? reject(error) : resolve(result)));
    // It ignores `duration` when it has an `amount`.
    const deadline = setTimeout(() => run.stop(), 1000 * maxSeconds);
    run.on("done", () => clearTimeout(deadline));
  });
  // Only now, since autocannon has just spent time setting up its connections.
  const startedMs = performance.now();
  const { errors } = await finished;
  const seconds = ((lastReplyMs ?? performance.now()) - startedMs) / 1000;
  const after = target.pid === undefined ? undefined : familyUsageOf(target.pid);

  const total = tally.total();
  // It counts no error when a server closes a connection in place of a reply.
  const lostCount = Math.max(errors, (amount ?? 0) - replyCount);
  if (lostCount > 0) addOutcome(total.failures, BROKEN, lostCount);
  return {
    ...total,
    seconds,
    cpuUs: before && after && after.cpuUs - before.cpuUs,
    residentBytes: after?.residentBytes,
  };
}

/**
 * autocannon ignores `Connection: close`. It would send one more request, which HTTP forbids the
 * server to answer, and time each later reply from the request before. It has no public way to reconnect.
 */
function reconnectForNextRequest(client: autocannon.Client): void {
  Reflect.set(client, "_doRequest", () => {
    Reflect.deleteProperty(client, "_doRequest");
    Reflect.get(client, "_resetConnection").call(client);
  });
}

class Tally {
  readonly #expected: Expectation;
  readonly #failures: Outcomes = {};
  readonly #latenciesMs: number[] = [];
  readonly #unchecked: Received[] = [];
  #uncheckedBytes = 0;
  #okBytes = 0;

  constructor(expected: Expectation) {
    this.#expected = expected;
  }

  add(reply: Received): void {
    this.#unchecked.push(reply);
    this.#uncheckedBytes += reply.body.length;
    if (this.#uncheckedBytes > MAX_UNCHECKED_BYTES) this.#check();
  }

  total(): Pick<Burst, "okCount" | "okBytes" | "failures" | "medianMs"> {
    this.#check();
    return {
      okCount: this.#latenciesMs.length,
      okBytes: this.#okBytes,
      failures: this.#failures,
      medianMs: median(this.#latenciesMs),
    };
  }

  #check(): void {
    this.#uncheckedBytes = 0;
    for (const reply of this.#unchecked.splice(0)) {
      const outcome = outcomeOf(reply, this.#expected);
      if (outcome === OK) {
        this.#latenciesMs.push(reply.elapsedMs);
        this.#okBytes += Buffer.byteLength(reply.body);
      } else {
        addOutcome(this.#failures, outcome);
      }
    }
  }
}
