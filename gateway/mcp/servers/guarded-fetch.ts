import type { FetchLike } from "@modelcontextprotocol/sdk/shared/transport.js";
import { type Dispatcher, request } from "undici";
import { systemCodeOf } from "../../../proto/input/input-error.ts";
import { ServerFailure } from "./server-failure.ts";

/** After these, no byte of a request has left. */
const CONNECT_FAILURES =
  /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT)$|CERT|SIGNATURE/;
const KEPT_HEADERS = ["content-type", "mcp-session-id"];

export interface FetchSettings {
  readonly dispatcher: Dispatcher;
  readonly maxBytes: number;
  /** The SDK would go on waiting for an answer whose stream has broken. */
  onBrokenAnswer(requestId: number, failure: ServerFailure): void;
}

interface Sent {
  readonly id?: number;
  readonly method?: string;
  readonly params?: { readonly requestId?: number };
}

/** The SDK's way to one server. It follows no redirect, bounds each body, and reads no error page. */
export function guardedFetch({ dispatcher, maxBytes, onBrokenAnswer }: FetchSettings): FetchLike {
  const openRequests = new Map<number | undefined, AbortController>();

  return async (url, { method = "GET", headers, body: text, signal } = {}) => {
    const sent: Sent = typeof text === "string" ? JSON.parse(text) : {};
    const id = sent.method === undefined ? undefined : sent.id;
    // A server never answers a cancelled request, so its socket would stay open.
    if (sent.method === "notifications/cancelled")
      openRequests.get(sent.params?.requestId)?.abort();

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
      dispatcher,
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
      if (status === 202 || status === 204) return new Response(null, { status: 202 });
      if (method !== "POST") return new Response(null, { status: 405 });
      throw refusalOf(status);
    }

    async function* bounded(): AsyncGenerator<Uint8Array> {
      let sizeBytes = 0;
      try {
        for await (const chunk of body) {
          sizeBytes += chunk.length;
          if (sizeBytes > maxBytes) {
            throw new ServerFailure("unknown", `its answer passed ${maxBytes} bytes`);
          }
          yield chunk;
        }
      } catch (error) {
        if (id !== undefined) onBrokenAnswer(id, failureOf(error));
        throw error;
      }
    }
    const kept = KEPT_HEADERS.flatMap((name): [string, string][] =>
      answer.headers[name] ? [[name, String(answer.headers[name])]] : [],
    );
    return new Response(bounded(), { headers: kept });
  };
}

function failureOf(error: unknown): ServerFailure {
  if (error instanceof ServerFailure) return error;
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
