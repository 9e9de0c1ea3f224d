import { setTimeout as sleep } from "node:timers/promises";
import type { FetchLike } from "@modelcontextprotocol/client";
import { type Dispatcher, request } from "undici";
import { systemCodeOf } from "../../../proto/input/input-error.ts";
import { GatewayError } from "../../core/errors.ts";
import type { ByteAccount } from "../../limits/byte-budget.ts";
import { ServerFailure } from "./server-failure.ts";

/** After these, no byte of a request has left. */
const CONNECT_FAILURES =
  /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT)$|CERT|SIGNATURE/;
/** A server chooses how soon the SDK reopens a stream that has ended, and may say at once. */
const MIN_STREAM_INTERVAL_MS = 1000;
const KEPT_HEADERS = ["content-type", "mcp-session-id"];

const NO_ANSWER = new ServerFailure("unknown", "its stream ended with no answer");
const NO_ROOM = new ServerFailure("unknown", "the gateway had no memory for its answer");

export interface FetchSettings {
  readonly agent: Dispatcher;
  readonly maxBytes: number;
  accountOf(requestId: number): ByteAccount | undefined;
  /** The SDK would go on waiting for an answer whose stream has broken or ended. */
  onBrokenAnswer(requestId: number, failure: ServerFailure): void;
}

interface Sent {
  readonly id?: number;
  readonly method?: string;
  readonly params?: { readonly requestId?: number };
}

/** The SDK's way to one server. It follows no redirect, bounds each body, and reads no error page. */
export function guardedFetch(settings: FetchSettings): FetchLike {
  const { agent, maxBytes, accountOf, onBrokenAnswer } = settings;
  const openRequests = new Map<number | undefined, AbortController>();
  let nextStreamAtMs = 0;

  return async (url, { method = "GET", headers, body: text, signal } = {}) => {
    const sent: Sent = typeof text === "string" ? JSON.parse(text) : {};
    const id = sent.method === undefined ? undefined : sent.id;
    // A server never answers a cancelled request, so its socket would stay open.
    if (sent.method === "notifications/cancelled")
      openRequests.get(sent.params?.requestId)?.abort();

    if (method === "GET") {
      const waitMs = Math.max(0, nextStreamAtMs - performance.now());
      nextStreamAtMs = performance.now() + waitMs + MIN_STREAM_INTERVAL_MS;
      await sleep(waitMs, undefined, { ref: false });
    }

    const controller = new AbortController();
    const abort = (): void => controller.abort();
    const forget = (): void => {
      signal?.removeEventListener("abort", abort);
      openRequests.delete(id);
    };
    signal?.throwIfAborted();
    signal?.addEventListener("abort", abort);
    if (id !== undefined) openRequests.set(id, controller);

    const answer = await request(url, {
      dispatcher: agent,
      method,
      headers: Object.fromEntries(new Headers(headers)),
      body: text as string | undefined,
      signal: controller.signal,
    }).catch((error) => {
      forget();
      throw failureOf(error);
    });
    const { statusCode: status, body } = answer;
    body.on("error", () => {}).on("close", forget);
    if (status !== 200) {
      void body.dump();
      if (id === undefined && (status === 202 || status === 204))
        return new Response(null, { status: 202 });
      if (method !== "POST") return new Response(null, { status: 405 });
      throw refusalOf(status);
    }

    const giveUp = (failure: ServerFailure): void => {
      if (id !== undefined) onBrokenAnswer(id, failure);
    };
    const kept = KEPT_HEADERS.flatMap((name): [string, string][] =>
      answer.headers[name] ? [[name, String(answer.headers[name])]] : [],
    );
    const account = id === undefined ? undefined : accountOf(id);
    return new Response(bounded(body, maxBytes, account, giveUp), { headers: kept });
  };
}

/** `giveUp` does nothing to a request that has had its answer. */
async function* bounded(
  body: AsyncIterable<Buffer>,
  maxBytes: number,
  account: ByteAccount | undefined,
  giveUp: (failure: ServerFailure) => void,
): AsyncGenerator<Uint8Array> {
  let sizeBytes = 0;
  let isResumable = false;
  try {
    for await (const chunk of body) {
      sizeBytes += chunk.length;
      if (sizeBytes > maxBytes)
        throw new ServerFailure("unknown", `its answer passed ${maxBytes} bytes`);
      account?.add(chunk.length);
      isResumable ||= chunk.indexOf("id:") === 0 || chunk.includes("\nid:");
      yield chunk;
    }
  } catch (error) {
    const failure = failureOf(error);
    giveUp(failure);
    throw failure;
  }
  // By then the SDK has read the last chunk.
  if (!isResumable) setImmediate(giveUp, NO_ANSWER);
}

export function failureOf(error: unknown): ServerFailure {
  if (error instanceof ServerFailure) return error;
  if (error instanceof GatewayError) return NO_ROOM;
  const code = systemCodeOf(error) ?? "no answer";
  return CONNECT_FAILURES.test(code)
    ? new ServerFailure("failed", `it cannot be reached (${code})`)
    : new ServerFailure("unknown", `the connection broke (${code})`);
}

/** A proxy's 502 or a 303 may well come after the work was done. */
function refusalOf(status: number): ServerFailure {
  const didNothing = (status >= 400 && status < 500) || status === 307 || status === 308;
  const redirect = status >= 300 && status < 400 ? ", and no redirect is followed" : "";
  const reason = `it answered with status ${status}${redirect}`;
  return new ServerFailure(didNothing ? "failed" : "unknown", reason);
}
