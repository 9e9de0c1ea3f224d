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
