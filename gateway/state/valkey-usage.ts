import { randomUUID } from "node:crypto";
import type { Counts } from "../usage/counts.ts";
import { DAY_MS, endOf } from "../usage/periods.ts";
import { type Batch, USAGE_FORMAT, type UsageStore } from "../usage/usage-store.ts";
import type { RunScript } from "./valkey-scripts.ts";

const KEY_PREFIX = `kvfence:usage:${USAGE_FORMAT}`;
/** A batch that is sent again later than this could count twice. */
const SEQUENCE_TTL_MS = 30 * DAY_MS;

/** KEYS: the writer's last sequence number, and then a hash for each period. */
const ADD = `
  if (tonumber(redis.call('GET', KEYS[1])) or 0) >= tonumber(ARGV[1]) then return 0 end
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
  for index, period in ipairs(cjson.decode(ARGV[3])) do
    local key = KEYS[index + 1]
    for _, row in ipairs(period.rows) do
      local stored = cjson.decode(redis.call('HGET', key, row[1]) or '[]')
      local sums = {}
      for i, count in ipairs(row[2]) do sums[i] = string.format('%.17g', count + (stored[i] or 0)) end
      redis.call('HSET', key, row[1], '[' .. table.concat(sums, ',') .. ']')
    end
    redis.call('PEXPIREAT', key, period.expiresAtMs)
  end
  return 1`;

const READ_SOME = "return redis.call('HMGET', KEYS[1], unpack(ARGV))";
const READ_PAGE = "return redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 1000)";

/** A hash for each period, whose fields are rows. */
export class ValkeyUsage implements UsageStore {
  readonly #run: RunScript;
  readonly #writerKey = `${KEY_PREFIX}:writer:${randomUUID()}`;

  constructor(run: RunScript) {
    this.#run = run;
  }

  async add({ sequence, additions, retentionMs }: Batch): Promise<void> {
    const periods = Array.from(additions, ([period, rows]) => ({
      expiresAtMs: String(endOf(period) + retentionMs),
      rows: [...rows],
    }));
    const keys = [this.#writerKey, ...Array.from(additions.keys(), keyOf)];
    await this.#run(ADD, keys, [sequence, SEQUENCE_TTL_MS, JSON.stringify(periods)]);
  }

  async read(period: string, ids?: readonly string[]): Promise<Map<string, Counts>> {
    const keys = [keyOf(period)];
    if (ids !== undefined) {
      const values = (await this.#run(READ_SOME, keys, [...ids])) as (string | null)[];
      return new Map(ids.map((id, index) => [id, JSON.parse(values[index] ?? "[]")]));
    }
    const rows = new Map<string, Counts>();
    let cursor = "0";
    do {
      const [next, fields] = (await this.#run(READ_PAGE, keys, [cursor])) as [string, string[]];
      for (let index = 0; index < fields.length; index += 2) {
        rows.set(fields[index] ?? "", JSON.parse(fields[index + 1] ?? "[]"));
      }
      cursor = next;
    } while (cursor !== "0");
    return rows;
  }
}

function keyOf(period: string): string {
  return `${KEY_PREFIX}:${period}`;
}
