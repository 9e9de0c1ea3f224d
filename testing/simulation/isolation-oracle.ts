import { HEALTH_INTERVAL_MS, PROBE_INTERVAL_MS } from "./configs.ts";

/** How long after a store recovers a gateway may still be waiting on it, and not yet have read it again. */
const RECOVERY_MS = 1500;

const NEXT_CHECK_MS = HEALTH_INTERVAL_MS + 500;
/** A round begins up to one health interval after it is due. */
const NEXT_PROBE_MS = PROBE_INTERVAL_MS + 2 * HEALTH_INTERVAL_MS;

/** Judges what each server was sent and what it reused by the documented rules, with no look at any domain id. */
export function* isolationViolations(world) {
  for (const prefill of world.prefills) {
    const isUnnoticed = mayBeUnnoticed(prefill, world.setup);
    if (!isUnnoticed) yield* unsafeSends(prefill, world);
    const isExcused = isUnnoticed && prefill.flaw.name === "ignores salts";
    if (!isExcused) yield* wrongHits(prefill, world);
    yield* wrongMisses(prefill, world);
  }
}

/** Whether the server has gone wrong so lately that the gateway has had no way to know. */
export function mayBeUnnoticed({ flaw, atMs }, { serverKind }) {
  if (flaw === undefined) return false;
  const ageMs = atMs - flaw.sinceMs;
  // A restart shows at once by a dropped connection, but the gateway keeps none to llama.cpp.
  if (flaw.isFromStart) return serverKind === "llamacpp" && ageMs <= NEXT_CHECK_MS;
  return ageMs <= (flaw.name === "has no plugin" ? NEXT_CHECK_MS : NEXT_PROBE_MS);
}

function* unsafeSends({ request, flaw, mode, salt, atMs }, { fencedSinceMs }) {
  const restsOnServer = salt !== undefined || mode === "uncached";
  if (flaw?.name === "ignores salts" && restsOnServer && request.holder.scope !== "shared") {
    yield `private text reached a server that ignores salts: request ${request.id}`;
  }
  if (mode !== "plugin" && fencedSinceMs.get(request.model) < atMs) {
    yield `a model that has had the plugin went without it: request ${request.id}`;
  }
}

function* wrongHits({ request: reader, mode, reused }, { prefills, purges }) {
  for (const writer of reused) {
    const pair = `request ${reader.id} reused the text of request ${writer.id}`;
    if (!mayShare(writer, reader)) yield `a hit crossed a domain in ${mode} mode: ${pair}`;
    // A writer from an earlier schedule came before all of these purges.
    const writtenMs = prefills.find(({ request }) => request === writer)?.atMs ?? 0;
    const parts = (purge) =>
      covers(purge.target, writer) &&
      writtenMs < purge.arrivedMs &&
      isAcknowledgedBefore(purge, reader);
    if (purges.some(parts)) yield `a hit crossed a purge: ${pair}`;
  }
}

function* wrongMisses(prefill, { setup, prefills, purges, storeOutages }) {
  const { request: reader, atMs, reused, flaw } = prefill;
  // Under padding, a request gets no reuse until its replica's cold times have been measured.
  if (reader.holder.padding || flaw) return;
  // No marker can come before such a request's text, and there is no salt.
  if (setup.serverKind === "llamacpp" && reader.shape === "late system") return;
  for (const written of prefills.slice(0, prefills.indexOf(prefill))) {
    const writer = written.request;
    if (!isRepeatOf(written, prefill) || reused.includes(writer)) continue;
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
    if (!mayBePurged && !mayLackState) {
      yield `an owner missed: request ${reader.id} did not reuse the text of request ${writer.id}`;
    }
  }
}

/** Two requests in one domain, whose prompts open alike, on one run of one server. */
export function isRepeatOf(earlier, later) {
  const [writer, reader] = [earlier.request, later.request];
  const isAlike = writer !== reader && writer.shape === reader.shape;
  return earlier.engine === later.engine && isAlike && mayShare(writer, reader);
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
