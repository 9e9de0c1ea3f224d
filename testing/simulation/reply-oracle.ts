import { readReply } from "./apis.ts";
import { tokensOf } from "./prompts.ts";

/** Every call ends, once. A client that stayed has its whole reply, or was told of an error. */
export function* replyViolations({ requests, purges, wires, internalErrors }) {
  for (const error of internalErrors) yield `an internal error: ${error}`;
  for (const { endedMs } of purges) if (endedMs === undefined) yield "a purge never ended";
  for (const { id } of wires.flatMap(({ abandoned }) => abandoned)) {
    yield `a replica was closed under request ${id}`;
  }
  for (const request of requests) {
    const problem = problemWith(request);
    if (problem) yield `${problem}: request ${request.id}`;
  }
}

function problemWith(request) {
  const { connection, path, holder, endedMs } = request;
  if (endedMs === undefined || connection.endCount === 0) return "a reply never ended";
  if (connection.isWrittenAfterEnd) return "a reply was written to after its end";
  if ((holder === undefined) !== (connection.status === 401)) return "a key was misjudged";
  if (connection.hungUpWhile) return undefined;

  const { text, ending } = readReply(path, connection);
  const wholeText = tokensOf(request).join("");
  if (!wholeText.startsWith(text)) return "a reply has text that its engine did not write for it";
  if (ending === "silence" || (ending === "success" && text !== wholeText)) {
    return "a reply was cut off silently";
  }
  if (request.failure?.code === "client_closed") return "a client that stayed was taken for gone";
  if (request.failure?.code === "engine_timeout" && request.engineFaults.length === 0) {
    return "a healthy engine was timed out";
  }
  return undefined;
}
