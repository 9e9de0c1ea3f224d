import { randomUUID } from "node:crypto";
import { addTo, type Counts, isNothing } from "../../usage/counts.ts";
import { DAY_MS, endOfTable } from "../../usage/periods.ts";
import { type Batch, HOLD_LEASE_MS, type Rows, type UsageStore } from "../../usage/usage-store.ts";
import { REFUSE_EVICTION, type RunScript, scanKeys } from "../valkey-scripts.ts";

const KEY_PREFIX = "kvfence:usage:v1";
/** A batch that is sent again later than this could count twice. */
const SEQUENCE_TTL_MS = 30 * DAY_MS;

/** KEYS: the writer's last sequence number, and then a hash for each table. */
const ADD = `
  if (tonumber(redis.call('GET', KEYS[1])) or 0) >= tonumber(ARGV[1]) then return 0 end
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
  for index, rows in ipairs(cjson.decode(ARGV[3])) do
    local key = KEYS[index + 1]
    for _, row in ipairs(rows) do
      local stored = cjson.decode(redis.call('HGET', key, row[1]) or '[]')
      local sums = {}
      for i, count in ipairs(row[2]) do sums[i] = string.format('%.17g', count + (stored[i] or 0)) end
      redis.call('HSET', key, row[1], '[' .. table.concat(sums, ',') .. ']')
    end
  end
  return 1`;

/** KEYS: a hash for each holder, with a field for each gateway. ARGV: us, the lease, and our holds. */
const EXCHANGE_HOLDS = `${REFUSE_EVICTION}
  local now, others = tonumber(redis.call('TIME')[1]), {}
  for i, key in ipairs(KEYS) do
    if ARGV[i + 2] == '' then
      redis.call('HDEL', key, ARGV[1])
    else
      redis.call('HSET', key, ARGV[1], now .. ' ' .. ARGV[i + 2])
      redis.call('PEXPIRE', key, ARGV[2])
    end
    others[i] = {}
    local fields = redis.call('HGETALL', key)
    for j = 1, #fields, 2 do
      local at, counts = string.match(fields[j + 1], '(%d+) (.*)')
      if math.abs(now - at) * 1000 > tonumber(ARGV[2]) then redis.call('HDEL', key, fields[j])
      elseif fields[j] ~= ARGV[1] then table.insert(others[i], counts) end
    end
  end
  return others`;

const READ_SOME = "return redis.call('HMGET', KEYS[1], unpack(ARGV))";
const READ_PAGE = "return redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 1000)";
const DELETE = "for _, key in ipairs(KEYS) do redis.call('DEL', key) end";
const KEEP = "for _, key in ipairs(KEYS) do redis.call('PERSIST', key) end";

/** A hash for each table, whose fields are rows. None expires, so the server's clock cannot delete one. */
export class ValkeyUsage implements UsageStore {
  readonly #run: RunScript;
  readonly #writer = randomUUID();

  constructor(run: RunScript) {
    this.#run = run;
  }

  async add({ sequence, additions }: Batch): Promise<void> {
    const tables = Array.from(additions.values(), (rows) => [...rows]);
    const keys = [`writer:${this.#writer}`, ...additions.keys()].map(keyOf);
    await this.#run(ADD, keys, [sequence, SEQUENCE_TTL_MS, JSON.stringify(tables)]);
  }

  async read(table: string, ids?: readonly string[]): Promise<Map<string, Counts>> {
    const keys = [keyOf(table)];
    if (ids?.length === 0) return new Map();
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

  async exchangeHolds(own: Rows): Promise<Map<string, Counts>> {
    const ids = [...own.keys()];
    const keys = ids.map((id) => keyOf(`in-flight:${id}`));
    const texts = Array.from(own.values(), (each) => (isNothing(each) ? "" : JSON.stringify(each)));
    const values = [this.#writer, HOLD_LEASE_MS, ...texts];
    const others = (await this.#run(EXCHANGE_HOLDS, keys, values)) as string[][];
    const sums = new Map<string, Counts>();
    for (const [index, id] of ids.entries()) {
      for (const text of others[index] ?? []) addTo(sums, id, JSON.parse(text));
    }
    return sums;
  }

  /** It also takes away the expiry that tables were once stored with. */
  async sweep(beforeMs: number): Promise<void> {
    const isPast = (key: string): boolean => endOfTable(key.slice(keyOf("").length)) < beforeMs;
    for await (const keys of scanKeys(this.#run, keyOf("[0-9]*"), "hash")) {
      await this.#run(KEEP, keys, []);
      await this.#run(DELETE, keys.filter(isPast), []);
    }
  }
}

function keyOf(name: string): string {
  return `${KEY_PREFIX}:${name}`;
}
