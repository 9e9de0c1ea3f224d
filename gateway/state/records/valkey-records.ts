import { randomUUID } from "node:crypto";
import { CALENDAR } from "../../core/calendar.ts";
import type { Reading } from "../envelope.ts";
import { FIND_HEAD, type RunScript, scanKeys, stampIn } from "../valkey-scripts.ts";
import {
  type Group,
  RECORDS_FORMAT,
  type RecordStore,
  type RecordWrite,
  startSweeps,
  type WriteOutcome,
} from "./record-store.ts";

const KEY_PREFIX = `kvfence:records:${RECORDS_FORMAT}`;

// KEYS: the record, and then its group's index of keys by their expiry.
const GET = `${FIND_HEAD}
  return { head, redis.call('HGET', KEYS[1], 'text') }`;

/** It takes a page at a time, and returns how many it deleted. */
const DROP_EXPIRED = `
  local function dropExpired(index, now)
    local keys = redis.call('ZRANGEBYSCORE', index, '-inf', now, 'LIMIT', 0, 1000)
    for _, key in ipairs(keys) do
      redis.call('DEL', key)
      redis.call('ZREM', index, key)
    end
    return #keys
  end`;

const PUT = `${FIND_HEAD}${DROP_EXPIRED}
  if head ~= ARGV[1] then return 'conflict' end
  local text, maxCount, maxBytes = ARGV[3], tonumber(ARGV[5]), tonumber(ARGV[6])
  local function fitsBytes()
    if not maxBytes then return true end
    local bytes = #text
    for _, key in ipairs(redis.call('ZRANGE', KEYS[2], 0, -1)) do
      bytes = bytes + redis.call('HSTRLEN', key, 'text')
    end
    return bytes <= maxBytes
  end
  local function fitsCount() return redis.call('ZCARD', KEYS[2]) < maxCount end
  if redis.call('EXISTS', KEYS[1]) == 0 and not (fitsCount() and fitsBytes()) then
    while dropExpired(KEYS[2], ARGV[8]) > 0 and not (fitsCount() and fitsBytes()) do end
    if not fitsBytes() then return 'full' end
    while not fitsCount() do
      if ARGV[7] == 'refuse' then return 'full' end
      redis.call('DEL', redis.call('ZPOPMIN', KEYS[2])[1])
    end
  end
  redis.call('HSET', KEYS[1], 'write', ARGV[2], 'text', text)
  redis.call('ZADD', KEYS[2], ARGV[4], KEYS[1])
  redis.call('PERSIST', KEYS[1])
  redis.call('PERSIST', KEYS[2])
  return 'written'`;

const SWEEP = `${DROP_EXPIRED}
  return dropExpired(KEYS[1], ARGV[1])`;

const LIST = "return redis.call('ZRANGE', KEYS[1], 0, -1)";

const REMOVE = `
  redis.call('DEL', KEYS[1])
  redis.call('ZREM', KEYS[2], KEYS[1])`;

/** A hash for each record, and an index for each group. Gateways expire them, and the server's clock cannot. */
export class ValkeyRecords implements RecordStore {
  readonly #run: RunScript;
  readonly #sweeps = startSweeps(() => this.sweep());

  constructor(run: RunScript) {
    this.#run = run;
  }

  async get(group: Group, id: string): Promise<Reading> {
    const [head, text] = (await this.#run(GET, keysOf(group, id), [])) as [string, string | null];
    return { head, stamp: stampIn(head), text: text ?? undefined };
  }

  async put(group: Group, id: string, write: RecordWrite): Promise<WriteOutcome> {
    const { expectedHead, textFor, expiresAtMs, room } = write;
    const values = [
      expectedHead,
      randomUUID(),
      textFor(stampIn(expectedHead)),
      expiresAtMs,
      room.maxCount,
      room.maxBytes ?? "",
      room.whenFull,
      CALENDAR.nowMs(),
    ];
    return (await this.#run(PUT, keysOf(group, id), values)) as WriteOutcome;
  }

  async ids(group: Group): Promise<string[]> {
    const index = indexOf(group);
    const keys = (await this.#run(LIST, [index], [])) as string[];
    return keys.map((key) => key.slice(index.length + 1));
  }

  async remove(group: Group, id: string): Promise<void> {
    await this.#run(REMOVE, keysOf(group, id), []);
  }

  /** Deletes what has expired, also where its owner never comes back. */
  async sweep(): Promise<void> {
    for await (const indexes of scanKeys(this.#run, `${KEY_PREFIX}:*`, "zset")) {
      for (const index of indexes) {
        while (Number(await this.#run(SWEEP, [index], [CALENDAR.nowMs()])) > 0);
      }
    }
  }

  close(): void {
    clearInterval(this.#sweeps);
  }
}

function indexOf({ kind, owner }: Group): string {
  return `${KEY_PREFIX}:${kind}:${owner}`;
}

function keysOf(group: Group, id: string): string[] {
  return [`${indexOf(group)}:${id}`, indexOf(group)];
}
