import { randomUUID } from "node:crypto";
import { errorBodyAt } from "../apis/routes.ts";
import type { Clock } from "../core/clock.ts";
import { type GatewayError, hungUp } from "../core/errors.ts";
import type { RequestHeaders } from "../core/headers.ts";
import { asGatewayError, type Logger } from "../core/log.ts";
import type { Caller } from "../identity/caller.ts";
import { Permit, type Resources } from "../limits/permit.ts";
import { noteIn, type RequestRecord } from "../telemetry/request-record.ts";
import type { Tracing } from "../telemetry/tracing.ts";
import type { Call, JsonBody } from "./call.ts";
import type { Exchange } from "./context.ts";
import { errorHeaders, replyHeaders } from "./headers.ts";
import { withRateHeaders } from "./rate-headers.ts";

/** `Who` is a caller, or nothing on routes that are open or take the admin key. */
export interface Endpoint<Who extends Caller | undefined = Caller | undefined> {
  readonly method: "GET" | "POST" | "PUT" | "DELETE";
  /** A pattern of Hono's. */
  readonly path: string;
  /** What its records call it, if not by its path. */
  readonly name?: string;
  /** It counts against its caller's rates and places, and a shutdown waits for it. */
  readonly isLimited?: boolean;
  /** Its body is that of an HTML form, and not JSON. */
  readonly takesForm?: boolean;
  authenticate(headers: RequestHeaders): Who | Promise<Who>;
  answer(exchange: Exchange<Who>): void | Promise<void>;
  /** For errors that are not in the shape of the API at its path. */
  errorBody?(error: GatewayError): object;
  /** Charges for the work, once that has been stopped. */
  settle?(exchange: Exchange<Who>): void;
  /** Hands the finished record to whatever logs or counts it. */
  record?(record: RequestRecord): void;
}

export interface LifecycleParts {
  readonly resources: Resources;
  readonly clock: Clock;
  readonly log: Logger;
  readonly tracing: Tracing | undefined;
}

const REQUEST_ENDED = hungUp();

/** What every route goes through. It always answers, gives back all that was taken, and never rejects. */
export async function serve(
  call: Call,
  endpoint: Endpoint,
  { resources, clock, log, tracing }: LifecycleParts,
): Promise<void> {
  const { url, headers, signal, reply, peerAddress: from } = call;
  const [id, startedMs] = [randomUUID(), clock.nowMs()];
  const record: RequestRecord = { id, route: endpoint.name ?? endpoint.path, startedMs, from };
  const note = noteIn(record);
  // Health checks and scrapes get no span. Nor do unknown paths, which are a caller's text.
  const isTraced = endpoint.isLimited || endpoint.record !== undefined;
  const span = isTraced ? tracing?.begin(record, endpoint, headers) : undefined;
  const permit = new Permit(resources, clock);
  const readBody = (): Promise<JsonBody> => call.readBody(permit);
  let exchange: Exchange<Caller | undefined> | undefined;
  let isUnanswered = false;
  reply.headers = () =>
    withRateHeaders(replyHeaders(id, exchange?.handling), permit.rateLevels, endpoint.path);

  try {
    const caller = await endpoint.authenticate(headers);
    record.caller = caller;
    signal.throwIfAborted();
    if (caller && endpoint.isLimited) await permit.enter(caller, signal);
    exchange = { caller, url, headers, signal, permit, startedMs, note, span, reply, readBody };
    await endpoint.answer(exchange);
  } catch (thrown) {
    const error = asGatewayError(thrown, log);
    record.failure = error;
    isUnanswered = error.code === "client_closed" && !reply.hasStarted;
    if (reply.hasStarted) reply.end(exchange?.errorFrame?.(error));
    else reply.send(error.status, errorTextOf(endpoint, error), errorHeaders(error));
  }

  // Stops any engine that is still working for it.
  signal.abort(REQUEST_ENDED);
  Object.assign(record, exchange?.handling);
  record.durationMs = clock.nowMs() - startedMs;
  record.traceId = span?.traceId;
  try {
    if (exchange) endpoint.settle?.(exchange);
    endpoint.record?.(record);
    span?.end(isUnanswered ? undefined : reply.status);
  } catch (thrown) {
    asGatewayError(thrown, log);
  }
  // A reply that the client has not taken is still in our memory.
  if (reply.backlog) await reply.backlog;
  permit.close();
}

function errorTextOf(endpoint: Endpoint, error: GatewayError): string {
  return JSON.stringify(endpoint.errorBody?.(error) ?? errorBodyAt(endpoint.path, error));
}
