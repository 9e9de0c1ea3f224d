import { covers, isAcknowledgedBefore, isRepeatOf, mayBeUnnoticed } from "./isolation-oracle.ts";

const REFUSALS = ["isolation_unproven", "isolation_failed"];

/** Names what a run came across, so that a test can tell that the schedules still reach it all. */
export function* situationsIn({ requests, purges, prefills, setup }) {
  for (const request of requests) {
    const { failure, connection, holder, path, isStreamed, engineFaults, attemptCount } = request;
    if (connection.hungUpWhile) yield `hang-up ${connection.hungUpWhile}`;
    for (const fault of engineFaults.slice(0, attemptCount)) yield `engine ${fault}`;
    if (failure) {
      yield failure.code === "overloaded" ? `overloaded ${failure.rule ?? "seats"}` : failure.code;
      if (REFUSALS.includes(failure.code)) {
        for (const { name, isFromStart } of request.flawsMet) {
          yield `refused, ${isFromStart ? "restarted" : "degraded"}: ${name}`;
        }
      }
      if (connection.isStream) yield "error in a stream";
      continue;
    }
    yield `${isStreamed ? "streamed" : "whole"} ${path}`;
    if (holder.padding) yield `${holder.padding} reply`;
    if (attemptCount > 1) yield "retry";
  }
  for (const { failure } of purges) yield failure?.code ?? "purge";
  for (const prefill of prefills) {
    const { request: reader, mode, reused, held, reusesPublic, isRestarted, flaw } = prefill;
    const where = `${mode} on ${setup.serverKind}`;
    if (flaw) {
      if (mayBeUnnoticed(prefill, setup)) yield `unnoticed: ${flaw.name}`;
      continue;
    }
    if (reused.length > 0) {
      yield `${reader.holder.padding ?? reader.holder.scope} hit`;
      yield `hit with ${where}`;
      if (isRestarted) yield "hit after a restart";
    }
    if (reusesPublic) yield `public hit with ${where}`;
    if (mode === "uncached" && held.length > reused.length) yield "held text left alone";
    const isPurged = (written) =>
      isRepeatOf(written, prefill) &&
      purges.some(
        (purge) =>
          written.atMs < purge.arrivedMs &&
          covers(purge.target, written.request) &&
          isAcknowledgedBefore(purge, reader),
      );
    if (prefills.some(isPurged)) yield "return after a purge";
  }
}
