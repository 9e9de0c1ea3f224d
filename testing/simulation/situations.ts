import { covers, isAcknowledgedBefore, mayShare } from "./isolation-oracle.ts";

/** Names what a run came across, so that a test can tell that the schedules still reach it all. */
export function* situationsIn({ requests, purges, engine: { prefills } }) {
  for (const request of requests) {
    const { failure, connection, holder, path, isStreamed, engineFaults, attemptCount } = request;
    if (connection.hungUpWhile) yield `hang-up ${connection.hungUpWhile}`;
    for (const fault of engineFaults.slice(0, attemptCount)) yield `engine ${fault}`;
    if (failure) {
      yield failure.code === "overloaded" ? `overloaded ${failure.rule ?? "seats"}` : failure.code;
      if (connection.isStream) yield "error in a stream";
      continue;
    }
    yield `${isStreamed ? "streamed" : "whole"} ${path}`;
    if (holder.padding) yield `${holder.padding} reply`;
    if (attemptCount > 1) yield "retry";
  }
  for (const { failure } of purges) yield failure?.code ?? "purge";
  for (const { request: reader, url, reused } of prefills) {
    if (reused.length > 0) yield `${reader.holder.padding ?? reader.holder.scope} hit`;
    const isPurged = ({ request: writer, ...written }) =>
      written.url === url &&
      mayShare(writer, reader) &&
      purges.some(
        (purge) =>
          written.atMs < purge.arrivedMs &&
          covers(purge.target, writer) &&
          isAcknowledgedBefore(purge, reader),
      );
    if (prefills.some(isPurged)) yield "return after a purge";
  }
}
