import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { isIP } from "node:net";
import type { ConnectionOptions } from "node:tls";
import { Valkey } from "iovalkey";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { within } from "../core/deadline.ts";
import type { Logger } from "../core/log.ts";
import type { DrawAll } from "../limits/buckets.ts";
import { ValkeyBulletin } from "./bulletins/valkey-bulletin.ts";
import type { Reading } from "./envelope.ts";
import { STORE_DEADLINE_MS } from "./leased-state.ts";
import { ValkeyRecords } from "./records/valkey-records.ts";
import type { Store } from "./store.ts";
import type { StoreFault } from "./store-fault.ts";
import { ValkeyUsage } from "./usage/valkey-usage.ts";
import { FIND_HEAD, REFUSE_EVICTION, stampIn } from "./valkey-scripts.ts";
import { tryValkey } from "./valkey-trial.ts";

const RECORD_KEY = "kvfence:revocations";
const RECONNECT_DELAY_MS = 250;
/** A connection that has been silent for this long after a command is replaced. */
const SOCKET_TIMEOUT_MS = 5000;

const READ = `${REFUSE_EVICTION}${FIND_HEAD}
  if head == ARGV[1] then return false end
  return { head, redis.call('HGET', KEYS[1], 'text') }`;

const WRITE = `${FIND_HEAD}
  if head ~= ARGV[1] then return 0 end
  redis.call('HSET', KEYS[1], 'write', ARGV[2], 'text', ARGV[3])
  return 1`;

/** The same rule as LocalBuckets, on the server's clock. */
const DRAW = `
  local time = redis.call('TIME')
  local now = time[1] * 1000 + time[2] / 1000
  local owed, texts, wait = {}, {}, 0
  for i, key in ipairs(KEYS) do
    owed[i] = math.max(0, (tonumber(redis.call('GET', key)) or 0) - now) + ARGV[2 * i]
    texts[i] = string.format('%.17g', owed[i])
    wait = math.max(wait, owed[i] - ARGV[2 * i + 1])
  end
  if wait > 0 and ARGV[1] == '0' then return texts end
  for i, key in ipairs(KEYS) do
    redis.call('SET', key, string.format('%.3f', now + owed[i]), 'PX', math.max(1, math.ceil(owed[i])))
  end
  return texts`;

/** Valkey or Redis, shared by several gateways. Each operation is one script, and so atomic. */
export class ValkeyStore implements Store {
  readonly isDurable = true;
  readonly usage = new ValkeyUsage((...call) => this.#run(...call));
  readonly records = new ValkeyRecords((...call) => this.#run(...call));
  readonly bulletin: ValkeyBulletin;
  readonly #client: Valkey;
  #connectionError: Error | undefined;

  private constructor(url: string, log: Logger) {
    this.#client = new Valkey(url.replace(/^valkey/, "redis"), {
      tls: tlsOptionsFor(url),
      // A command fails at once while the server is away, and none is ever sent twice.
      enableOfflineQueue: false,
      maxRetriesPerRequest: 0,
      autoResendUnfulfilledCommands: false,
      connectTimeout: SOCKET_TIMEOUT_MS,
      socketTimeout: SOCKET_TIMEOUT_MS,
      retryStrategy: () => RECONNECT_DELAY_MS,
      reconnectOnError: ({ message }) => message.includes("READONLY"),
    });
    this.#client.on("error", (error) => {
      this.#connectionError = error;
    });
    this.bulletin = new ValkeyBulletin(this.#client, log);
  }

  /** Resolves also if the server is away, and then keeps trying. */
  static async open(url: string, log: Logger): Promise<ValkeyStore> {
    const store = new ValkeyStore(url, log);
    await within(STORE_DEADLINE_MS, once(store.#client, "ready")).catch(() => {});
    return store;
  }

  async read(knownHead: string | undefined): Promise<Reading | undefined> {
    const reply = await this.#run(READ, [RECORD_KEY], [knownHead ?? ""]);
    if (reply === null) return undefined;
    const [head, text] = reply as [string, string | null];
    return { head, stamp: stampIn(head), text: text ?? undefined };
  }

  async write(expectedHead: string, textFor: (stamp: string) => string): Promise<boolean> {
    const values = [expectedHead, randomUUID(), textFor(stampIn(expectedHead))];
    return (await this.#run(WRITE, [RECORD_KEY], values)) === 1;
  }

  readonly draw: DrawAll<Promise<number[]>> = async (draws, mayOverdraw) => {
    const keys = draws.map(({ bucket }) => `kvfence:rate:${sha256Hex(bucket).slice(0, 32)}`);
    const values = draws.flatMap(({ costMs, burstMs }) => [costMs, burstMs]);
    const owedMs = await this.#run(DRAW, keys, [mayOverdraw ? 1 : 0, ...values]);
    return (owedMs as string[]).map(Number);
  };

  trial(): Promise<StoreFault[]> {
    return tryValkey((...call) => this.#run(...call));
  }

  close(): void {
    this.records.close();
    this.bulletin.close();
    this.#client.disconnect();
  }

  #run(script: string, keys: string[], values: (string | number)[]): Promise<unknown> {
    if (this.#client.status !== "ready") throw this.#connectionError ?? new Error("not connected");
    return this.#client.eval(script, keys.length, ...keys, ...values);
  }
}

/** Node sends no server name unless told to, and hosted services route by it. */
function tlsOptionsFor(url: string): ConnectionOptions | undefined {
  const { protocol, hostname } = new URL(url);
  if (protocol !== "rediss:" && protocol !== "valkeys:") return undefined;
  // RFC 6066 allows neither an address nor a final dot.
  const isAddress = hostname.startsWith("[") || isIP(hostname) !== 0;
  return isAddress ? {} : { servername: hostname.replace(/\.$/, "") };
}
