export type RunScript = (
  script: string,
  keys: string[],
  values: (string | number)[],
) => Promise<unknown>;

/** A server's run id is new after a restart and differs after a failover. A replica may lag. */
export const FIND_HEAD = `
  if not string.find(redis.call('INFO', 'replication'), 'role:master', 1, true) then
    return redis.error_reply('READONLY this server is a replica')
  end
  local stamp = string.match(redis.call('INFO', 'server'), 'run_id:(%w+)')
  local head = stamp .. ' ' .. (redis.call('HGET', KEYS[1], 'write') or '')`;

export function stampIn(head: string): string {
  return head.slice(0, head.indexOf(" "));
}

/** A server that evicts would drop usage and records without a word. */
export const REFUSE_EVICTION = `
  local policy = string.match(redis.call('INFO', 'memory'), 'maxmemory_policy:([%w-]+)') or 'unknown'
  if policy ~= 'noeviction' then
    return redis.error_reply('EVICTS its maxmemory-policy is ' .. policy .. ', and must be noeviction')
  end`;

const SCAN = "return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000, 'TYPE', ARGV[3])";

/** A page at a time, so that the server goes on serving. */
export async function* scanKeys(
  run: RunScript,
  pattern: string,
  type: "hash" | "zset",
): AsyncGenerator<string[]> {
  let cursor = "0";
  do {
    const [next, keys] = (await run(SCAN, [], [cursor, pattern, type])) as [string, string[]];
    if (keys.length > 0) yield keys;
    cursor = next;
  } while (cursor !== "0");
}
