import { Client } from "undici";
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
} from "./reply-check.ts";
import { CHAT_PATH } from "./workload.ts";

const SILENCE_TIMEOUT_MS = 60_000;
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
}

export interface Extent {
  readonly connections: number;
  /** No conversation starts after this, but each connection has at least one, and all finish. */
  readonly maxSeconds: number;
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

interface Received {
  readonly status: number;
  readonly publicUse: unknown;
  readonly body: Buffer;
  readonly elapsedMs: number;
}

/** Sends one request after another on each connection, and checks every reply. */
export async function fire(target: Target, exchange: Exchange, extent: Extent): Promise<Burst> {
  const { origin, pathname } = new URL(target.url);
  const path = `${pathname.replace(/\/$/, "")}${CHAT_PATH}`;
  const timeouts = { headersTimeout: SILENCE_TIMEOUT_MS, bodyTimeout: SILENCE_TIMEOUT_MS };
  const callers = Array.from({ length: extent.connections }, (_, index) => ({
    client: new Client(origin, timeouts),
    speaker: new Speaker(exchange.script),
    headers: {
      "content-type": "application/json",
      ...target.headerSets[index % target.headerSets.length],
    },
  }));
  const { replyText: text, isStreamed } = exchange;
  const tally = new Tally({ text, isStreamed, publicUse: target.publicUse });
  let unstartedCount = (extent.conversationCount ?? Number.POSITIVE_INFINITY) - callers.length;

  const before = target.pid === undefined ? undefined : familyUsageOf(target.pid);
  const startedMs = performance.now();
  const elapsedSeconds = (): number => (performance.now() - startedMs) / 1000;
  await Promise.all(
    callers.map(async ({ client, speaker, headers }) => {
      do {
        for (const body of speaker.conversation()) {
          tally.add(await post(client, { path, headers, body }));
        }
      } while (unstartedCount-- > 0 && elapsedSeconds() < extent.maxSeconds);
    }),
  );
  const seconds = elapsedSeconds();
  const after = target.pid === undefined ? undefined : familyUsageOf(target.pid);
  await Promise.all(callers.map(({ client }) => client.destroy()));

  return {
    ...tally.total(),
    seconds,
    cpuUs: before && after && after.cpuUs - before.cpuUs,
    residentBytes: after?.residentBytes,
  };
}

/** Nothing if the connection fails. A reply read as a stream would cost the shared cores more. */
function post(
  client: Client,
  request: { readonly path: string; readonly headers: Headers; readonly body: Buffer },
): Promise<Received | undefined> {
  const sentMs = performance.now();
  const chunks: Buffer[] = [];
  let status = 0;
  let publicUse: unknown;
  return new Promise((resolve) => {
    client.dispatch(
      { method: "POST", ...request },
      {
        onRequestStart() {},
        onResponseStart(_controller, replyStatus, headers) {
          status = replyStatus;
          publicUse = headers["kvfence-public"];
        },
        onResponseData: (_controller, chunk) => chunks.push(chunk),
        onResponseEnd() {
          const elapsedMs = performance.now() - sentMs;
          resolve({ status, publicUse, body: Buffer.concat(chunks), elapsedMs });
        },
        onResponseError: () => resolve(undefined),
      },
    );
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

  add(reply: Received | undefined): void {
    if (reply === undefined) {
      addOutcome(this.#failures, BROKEN);
      return;
    }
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
    for (const { status, publicUse, body, elapsedMs } of this.#unchecked.splice(0)) {
      const outcome = outcomeOf({ status, publicUse, body: body.toString() }, this.#expected);
      if (outcome === OK) {
        this.#latenciesMs.push(elapsedMs);
        this.#okBytes += body.length;
      } else {
        addOutcome(this.#failures, outcome);
      }
    }
  }
}
