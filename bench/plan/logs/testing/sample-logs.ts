import { join } from "node:path";
import { scratchFolder } from "../../../../testing/scratch.ts";
import { openLog } from "../open-log.ts";

export const jsonLines = (records) => records.map((record) => JSON.stringify(record)).join("\n");

export function csv(records) {
  const cell = (value) => {
    const text = typeof value === "object" ? JSON.stringify(value) : String(value);
    return `"${text.replaceAll('"', '""')}"`;
  };
  const rows = [Object.keys(records[0]), ...records.map(Object.values)];
  return rows.map((row) => row.map(cell).join(",")).join("\n");
}

/** The log that `content` makes, with its requests. */
export function logOf(content, options = {}, neighbours = {}) {
  const folder = scratchFolder({ trace: content, ...neighbours });
  return logAt(join(folder, "trace"), options);
}

export async function logAt(trace, options = {}) {
  const { read, ...log } = await openLog({ trace, ...options });
  const requests = [];
  await read("Testing", (request) => requests.push(request));
  return { ...log, requests };
}

/** Each request's hit under a design, with an unlimited cache and no rounding to blocks. */
export function hitTokensOf({ requests }, design) {
  const [scope, hasPublic] = design.split("+");
  const depth = ["shared", "tenant", "user", "session"].indexOf(scope);
  const cached = new Set();
  return requests.map(({ identity, ids, tokens, promptSegments, publicSegments, partition }) => {
    const domain = [identity.tenant, identity.user, identity.session].slice(0, depth);
    let hitTokens = 0;
    for (const [index, id] of ids.entries()) {
      const key = `${hasPublic && index < publicSegments ? partition : domain} ${id}`;
      if (index < promptSegments && cached.has(key)) hitTokens += tokens[index];
      cached.add(key);
    }
    return hitTokens;
  });
}

export const sumOf = (counts) => counts.reduce((sum, count) => sum + count, 0);
