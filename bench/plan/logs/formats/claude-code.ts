import { isObject, Row } from "../../../rows/row.ts";
import type { Entry } from "../entry.ts";
import { chained } from "../segments/segments.ts";
import type { Format } from "./format.ts";
import { blockIdsIn } from "./mooncake.ts";

const BLOCK_TOKENS = 64;
const MAX_AGENT_DEPTH = 8;

/** The agent sessions of callanjfox/kv-cache-tester. A record is a whole session. */
export const claudeCode: Format = {
  title: "Claude Code traces",
  signature: "block_size, requests",
  columns: { time: ["t"], input: ["in"], output: ["out"], model: ["model"] },
  timeUnit: "s",
  blockTokens: BLOCK_TOKENS,
  hasNoClock: true,
  hasLocalIds: true,
  recognizes: (first) => first.has("block_size", "requests"),
  splitter({ blockTokens = BLOCK_TOKENS }) {
    let sessionCount = 0;
    let startSeconds = 0;
    return (session) => {
      const size = session.count("block_size") ?? session.fail("block_size: missing");
      if (size !== blockTokens) session.fail(`block_size is ${size}; give --block-tokens ${size}`);
      const requests = requestsIn(session, startSeconds, 0);
      const entryOf = sessionReader(session, ++sessionCount, requests[0], blockTokens);
      for (const row of requests) startSeconds = Math.max(startSeconds, secondsOf(row));
      return requests.map((row) => [row, entryOf(row)]);
    };
  },
};

/** With those of its subagents, each timed from `startSeconds`. */
function requestsIn(agent: Row, startSeconds: number, depth: number): Row[] {
  const list = agent.value("requests");
  if (!Array.isArray(list)) return agent.fail("requests: expected a list");
  if (depth > MAX_AGENT_DEPTH) agent.fail("its subagents nest too deep");
  const prefix = `${agent.at}: request `;
  const rows = list.map(
    (fields, index) => new Row(isObject(fields) ? fields : {}, prefix, index + 1),
  );
  // Some writers time a subagent's requests from its own start, and others from the session's.
  const agentSeconds = depth === 0 ? 0 : secondsOf(agent);
  const isRelative = rows.some((row) => secondsOf(row) < agentSeconds);
  const zeroSeconds = startSeconds + (isRelative ? agentSeconds : 0);
  return rows.flatMap((row) =>
    row.has("requests")
      ? requestsIn(row, zeroSeconds, depth + 1)
      : new Row({ ...row.fields, t: zeroSeconds + secondsOf(row) }, prefix, row.line),
  );
}

function secondsOf(row: Row): number {
  const seconds = Number(row.name("t"));
  return Number.isFinite(seconds) ? seconds : row.fail("t: expected a number of seconds");
}

/** Local ids mean nothing in another session, but for an opening that is as long as its own. */
function sessionReader(
  session: Row,
  number: number,
  first: Row | undefined,
  blockTokens: number,
): (request: Row) => Partial<Entry> {
  const toolTokens = session.count("tool_tokens") ?? 0;
  const openingTokens = toolTokens + (session.count("system_tokens") ?? 0);
  const opening = first?.ids("hash_ids").slice(0, Math.floor(openingTokens / blockTokens)) ?? [];
  const isGlobal = session.name("hash_id_scope") === "global";
  const openingId = (index: number): number =>
    chained(0, (index + 1) * blockTokens <= toolTokens ? toolTokens : openingTokens);

  return (request) => {
    const ids = blockIdsIn(request, blockTokens, "in");
    const firstOwn = ids.findIndex((id, index) => id !== opening[index]);
    const openingBlocks = firstOwn < 0 ? ids.length : firstOwn;
    const hashIds = isGlobal
      ? ids
      : ids.map((id, index) => (index < openingBlocks ? openingId(index) : chained(number, id)));
    return { session: String(number), hashIds, openingBlocks };
  };
}
