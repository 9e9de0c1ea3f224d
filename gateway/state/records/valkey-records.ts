import { randomUUID } from "node:crypto";
import type { Reading } from "../envelope.ts";
import { FIND_HEAD, type RunScript, stampIn } from "../valkey-scripts.ts";
import {
  type Group,
  RECORDS_FORMAT,
  type RecordStore,
  type RecordWrite,
  type WriteOutcome,
} from "./record-store.ts";

// KEYS: the record, and then its group's index of keys by their expiry.
const GET = `${FIND_HEAD}
  return { head, redis.call('HGET', KEYS[1], 'text') }`;

const PUT = `${FIND_HEAD}
  if head ~= ARGV[1] then return 'conflict' end
  local text, ttl, maxCount, maxBytes = ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  if redis.call('EXISTS', KEYS[1]) == 0 then
    redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, now)
    if maxBytes then
      local bytes = #text
      for _, key in ipairs(redis.call('ZRANGE', KEYS[2], 0, -1)) do
        bytes = bytes + redis.call('HSTRLEN', key, 'text')
      end
      if bytes > maxBytes then return 'full' end
    end
    while redis.call('ZCARD', KEYS[2]) >= maxCount do
      if ARGV[7] == 'refuse' then return 'full' end
      redis.call('DEL', redis.call('ZPOPMIN', KEYS[2])[1])
    end
  end
  redis.call('HSET', KEYS[1], 'write', ARGV[2], 'text', text)
  redis.call('PEXPIRE', KEYS[1], ARGV[4])
  redis.call('ZADD', KEYS[2], string.format('%.0f', now + ttl), KEYS[1])
  if redis.call('PTTL', KEYS[2]) < ttl then redis.call('PEXPIRE', KEYS[2], ARGV[4]) end
  return 'written'`;

const LIST = "return redis.call('ZRANGE', KEYS[1], 0, -1)";

const REMOVE = `
  redis.call('DEL', KEYS[1])
  redis.call('ZREM', KEYS[2], KEYS[1])`;

/** A hash for each record, which the server expires, and an index for each group. */
export class ValkeyRecords implements RecordStore {
  readonly #run: RunScript;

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
      Math.max(1, expiresAtMs - Date.now()),
      room.maxCount,
      room.maxBytes ?? "",
      room.whenFull,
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
}

function indexOf({ kind, owner }: Group): string {
  return `kvfence:records:${RECORDS_FORMAT}:${kind}:${owner}`;
}

function keysOf(group: Group, id: string): string[] {
  return [`${indexOf(group)}:${id}`, indexOf(group)];
}
