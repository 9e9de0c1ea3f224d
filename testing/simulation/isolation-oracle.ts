/** How long after a store recovers a gateway may still be waiting on it, and not yet have read it again. */
const RECOVERY_MS = 1500;

/** Judges each server's hits and misses by the documented rules, without looking at any domain id. */
export function* isolationViolations({ engine: { prefills }, purges, storeOutages }) {
  for (const [index, { request: reader, url, atMs, reused }] of prefills.entries()) {
    for (const writer of reused) {
      const pair = `request ${reader.id} reused the text of request ${writer.id}`;
      if (!mayShare(writer, reader)) yield `a hit crossed a domain: ${pair}`;
      const writtenMs = prefills.find(({ request }) => request === writer).atMs;
      const parts = (purge) =>
        covers(purge.target, writer) &&
        writtenMs < purge.arrivedMs &&
        isAcknowledgedBefore(purge, reader);
      if (purges.some(parts)) yield `a hit crossed a purge: ${pair}`;
    }

    // Under padding, a request gets no reuse until its replica's cold times have been measured.
    if (reader.holder.padding) continue;
    for (const { request: writer, url: writtenAt } of prefills.slice(0, index)) {
      if (writtenAt !== url || writer === reader || !mayShare(writer, reader)) continue;
      const first = writer.arrivedMs < reader.arrivedMs ? writer : reader;
      const mayBePurged = purges.some(
        (purge) =>
          purge.target.tenant === writer.holder.tenant &&
          purge.arrivedMs <= atMs &&
          !isAcknowledgedBefore(purge, first),
      );
      const mayLackState = storeOutages.some(
        ({ fromMs, untilMs }) => fromMs <= atMs && first.arrivedMs <= untilMs + RECOVERY_MS,
      );
      if (!mayBePurged && !mayLackState && !reused.includes(writer)) {
        yield `an owner missed: request ${reader.id} did not reuse the text of request ${writer.id}`;
      }
    }
  }
}

export function isAcknowledgedBefore({ connection, endedMs }, request) {
  return connection.status === 200 && endedMs < request.arrivedMs;
}

export function covers({ tenant, user, session }, request) {
  const { holder } = request;
  return (
    holder.tenant === tenant &&
    (user === undefined || holder.user === user) &&
    (session === undefined || holder.session === session || request.session === session)
  );
}

export function mayShare(left, right) {
  const same = (...fields) => fields.every((field) => left.holder[field] === right.holder[field]);
  if (!same("scope", "role", "padding") || left.session !== right.session) return false;
  const { scope, user, session = left.session } = left.holder;
  const isSameUser = user !== undefined && same("tenant", "user");
  if (scope === "shared") return true;
  if (scope === "tenant") return same("tenant");
  if (scope === "user") return isSameUser;
  return scope === "session" && isSameUser && session !== undefined && same("session");
}
