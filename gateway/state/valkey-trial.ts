import { randomUUID } from "node:crypto";
import { messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import { within } from "../core/deadline.ts";
import type { StoreFault } from "./store-fault.ts";
import { FIND_HEAD, REFUSE_EVICTION, type RunScript } from "./valkey-scripts.ts";

const DEADLINE_MS = 3000;
const MAX_CLOCK_GAP_MS = 60_000;

/** Runs each command that our scripts use, on keys of its own, and leaves none behind. */
const TRIAL = `
  local hash, index, text = unpack(KEYS)
  local function try(...)
    local reply = redis.pcall(...)
    if type(reply) == 'table' and reply.err then error({ err = reply.err .. ' (' .. ... .. ')' }) end
    return reply
  end
  try('INFO', 'memory')
  ${REFUSE_EVICTION}
  ${FIND_HEAD.replace("redis.call('HGET'", "try('HGET'")}
  -- A full server refuses only a script's first write, and only if that takes room.
  try('SET', text, '1', 'PX', 60000) try('GET', text)
  try('PEXPIRE', hash, 60000) try('PERSIST', hash) try('EXISTS', hash)
  try('HSET', hash, 'a', '1') try('HDEL', hash, 'a')
  try('HMGET', hash, 'a') try('HGETALL', hash) try('HSTRLEN', hash, 'a') try('HSCAN', hash, 0)
  try('ZREM', index, 'a') try('ZCARD', index) try('ZRANGE', index, 0, 0) try('ZPOPMIN', index)
  try('ZRANGEBYSCORE', index, 0, 0) try('ZADD', index, 0, 'a')
  try('DEL', hash, index, text) try('SCAN', 0, 'COUNT', 1)
  return { try('TIME')[1], try('INFO', 'persistence') }`;

export async function tryValkey(run: RunScript): Promise<StoreFault[]> {
  const prefix = `kvfence:trial:${randomUUID()}`;
  const keys = ["hash", "index", "text"].map((name) => `${prefix}:${name}`);
  try {
    const [seconds, persistence] = (await within(DEADLINE_MS, run(TRIAL, keys, []))) as string[];
    return [...notesFrom(Number(seconds) * 1000, persistence ?? "")];
  } catch (error) {
    return [faultOf(systemCodeOf(error) ?? messageOf(error))];
  }
}

function* notesFrom(serverMs: number, persistence: string): Generator<StoreFault> {
  if (!persistence.includes("aof_enabled:1")) {
    yield {
      kind: "note",
      problem: "The state server has no append-only file, so a crash loses recent usage.",
      fix: "Set appendonly yes.",
    };
  }
  const gapMs = Math.abs(serverMs - Date.now());
  if (gapMs > MAX_CLOCK_GAP_MS) {
    yield {
      kind: "note",
      problem: `The state server's clock and this machine's differ by ${Math.round(gapMs / 1000)} s.`,
      fix: "Set both right. Usage is filed by the gateway's.",
    };
  }
}

function faultOf(message: string): StoreFault {
  const reason = message.replace(/ script: \w+, on @user_script:\d+\.$/, "");
  if (reason.startsWith("EVICTS ")) {
    return {
      kind: "unfit",
      problem: `The state server may evict usage and records: ${reason.slice("EVICTS ".length)}.`,
      fix: "Set maxmemory-policy noeviction, or give kvfence a server of its own.",
    };
  }
  if (/NOPERM|no permissions|ACL failure|can't (run|access)|unknown .*command/i.test(reason)) {
    return {
      kind: "unfit",
      problem: `The state server cannot be checked or used, since it refuses a command: ${reason}.`,
      fix: "Allow this user the commands and keys that docs/operate/operations.md lists, INFO among them.",
    };
  }
  const isFull = /^(OOM|MISCONF)/.test(reason);
  return {
    kind: "failing",
    problem: `The state server cannot be ${isFull ? "written" : "used"}: ${reason}.`,
    fix: isFull
      ? "Give it more memory or disk, or lower usage.retentionDays."
      : "Check the URL in state, its password, and that the server is a primary that is up.",
  };
}
